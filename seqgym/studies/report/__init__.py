"""What the reports of all studies are made of: tables, plots, and a page."""
