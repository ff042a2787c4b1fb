"""The rivals of `update.py`. Each takes one step of GRPO for each batch of examples.

Both are set up to be as fast as they plainly can be: no dropout, no reference model, no gradient
checkpointing, no top-k, and the fused optimizer.
"""

import tempfile
import time

import sacrebleu
import torch
import transformers

LEARNING_RATE = 1e-7  # So low that every side goes on writing outputs of the same lengths.
_BLEU = sacrebleu.BLEU(effective_order=True)


def clock(device):
    if device.type == "cuda":
        torch.cuda.synchronize(device)
    return time.perf_counter()


def bleu(completions, references, **_):
    pairs = zip(completions, references, strict=True)
    return [_BLEU.sentence_score(text, list(texts)).score / 100 for text, texts in pairs]


def load(work):
    is_seq2seq = transformers.AutoConfig.from_pretrained(work.model).is_encoder_decoder
    kind = transformers.AutoModelForSeq2SeqLM if is_seq2seq else transformers.AutoModelForCausalLM
    side = "right" if is_seq2seq else "left"
    tokenizer = transformers.AutoTokenizer.from_pretrained(work.model, padding_side=side)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    return kind.from_pretrained(work.model, dtype="float32").to(work.device).eval(), tokenizer


class PlainLoop:
    """`generate`, then `forward` on what it wrote."""

    def __init__(self, work):
        self.work = work
        self.model, self.tokenizer = load(work)
        self.optimizer = torch.optim.AdamW(self.model.parameters(), LEARNING_RATE, fused=True)

    def __call__(self, batches):
        start = clock(self.work.device)
        tokens = sum(map(self._update, batches))
        return tokens / (clock(self.work.device) - start)

    def _update(self, examples):
        work, tokenizer = self.work, self.tokenizer
        prompts = [work.prompt.format(source=example.source) for example in examples]
        inputs = tokenizer(prompts, padding=True, return_tensors="pt").to(work.device)
        with torch.autocast(work.device.type, torch.bfloat16, enabled=work.precision == "bf16"):
            written, logits = self._write_and_score(inputs)
        is_end = written == tokenizer.eos_token_id
        mask = is_end.cumsum(dim=1) - is_end.long() == 0

        references = [example.references for example in examples for _ in range(work.samples)]
        scores = bleu(tokenizer.batch_decode(written, skip_special_tokens=True), references)
        rewards = torch.tensor(scores, device=work.device).view(-1, work.samples)
        advantages = (rewards - rewards.mean(1, True)) / (rewards.std(1, keepdim=True) + 1e-4)
        losses = torch.nn.functional.cross_entropy(
            logits.flatten(0, 1).float(), written.flatten(), reduction="none"
        )
        self.optimizer.zero_grad()
        (advantages.view(-1, 1) * losses.view_as(mask) * mask).sum(dim=1).mean().backward()
        torch.nn.utils.clip_grad_norm_(self.model.parameters(), 1.0, foreach=True)
        self.optimizer.step()
        return int(mask.sum())

    def _write_and_score(self, inputs):
        model, samples = self.model, self.work.samples
        whole = model.generate(
            **inputs,
            do_sample=True,
            top_k=0,
            num_return_sequences=samples,
            max_new_tokens=self.work.max_length,
            pad_token_id=self.tokenizer.pad_token_id,
        )
        ids, mask = (
            inputs[k].repeat_interleave(samples, 0) for k in ("input_ids", "attention_mask")
        )
        if model.config.is_encoder_decoder:
            output = model(ids, mask, decoder_input_ids=whole[:, :-1], use_cache=False)
            return whole[:, 1:], output.logits
        written = whole[:, ids.shape[1] :]
        mask = torch.cat([mask, torch.ones_like(written[:, 1:])], dim=1)
        output = model(
            whole[:, :-1],
            attention_mask=mask,
            position_ids=(mask.cumsum(dim=1) - 1).clamp(min=0),
            logits_to_keep=written.shape[1],
            use_cache=False,
        )
        return written, output.logits


class Trl:
    """`GRPOTrainer`. Only its steps are timed, and not the setting up around them."""

    def __init__(self, work):
        self.work = work
        self.model, self.tokenizer = load(work)

    def __call__(self, batches):
        import datasets
        import trl

        work, tokens, watch = self.work, [], _Stopwatch(self.work.device)

        def reward(completions, references, completion_ids, **_):
            tokens.extend(map(len, completion_ids))
            return bleu(completions, references)

        rows = [
            {"prompt": work.prompt.format(source=each.source), "references": each.references}
            for examples in batches
            for each in examples
        ]
        with tempfile.TemporaryDirectory() as folder:
            settings = trl.GRPOConfig(
                output_dir=folder,
                max_steps=len(batches),
                per_device_train_batch_size=work.sources * work.samples,
                num_generations=work.samples,
                max_completion_length=work.max_length,
                shuffle_dataset=False,
                learning_rate=LEARNING_RATE,
                optim="adamw_torch_fused",
                beta=0.0,
                top_k=0,
                disable_dropout=True,
                activation_checkpointing=False,
                bf16=work.precision == "bf16",
                use_cpu=work.device.type == "cpu",
                logging_strategy="no",
                save_strategy="no",
                report_to="none",
                disable_tqdm=True,
            )
            trainer = trl.GRPOTrainer(
                self.model,
                reward,
                settings,
                datasets.Dataset.from_list(rows),
                processing_class=self.tokenizer,
                callbacks=[watch],
            )
            trainer.remove_callback(transformers.PrinterCallback)
            trainer.train()
        return sum(tokens) / watch.seconds


class _Stopwatch(transformers.TrainerCallback):
    def __init__(self, device):
        self.device, self.seconds = device, 0.0

    def on_step_begin(self, *_, **__):
        self.seconds -= clock(self.device)

    def on_step_end(self, *_, **__):
        self.seconds += clock(self.device)
