"""What every other package builds on: settings, storage, errors, devices and processes."""
