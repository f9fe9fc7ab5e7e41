"""Sequence classifiers and text encoders from the Hub or the models folder, run in batches."""

import tempfile
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from paddock.errors import PaddockError, PermanentError
from paddock.processes.daemon import share_cores
from paddock.prompts.conversation import Conversation
from paddock.prompts.layouts import ChatTemplateLayout
from paddock.prompts.tokenizer import ChatTokenizer, TokenizerDefinition
from paddock.settings import Settings

_BATCH_TOKENS, _BATCH_SIZE = 4096, 16
_MAX_LENGTH = 4096


class _Pretrained:
    def __init__(
        self, name: str, settings: Settings, loader: str, revision: str | None = None
    ) -> None:
        share_cores()
        try:
            import torch
            import transformers
        except ImportError as error:
            raise PermanentError(
                f"{name} needs {error.name}, which is not installed here.",
                "Install Paddock's `serve` extra.",
            ) from None

        transformers.utils.logging.disable_progress_bar()
        folder = settings.models_dir / name if settings.models_dir else None
        source = str(folder) if folder and folder.is_dir() else name
        options = {"revision": revision, "trust_remote_code": False}
        try:
            self.tokenizer = transformers.AutoTokenizer.from_pretrained(
                source, truncation_side="left", **options
            )
            model, loading = getattr(transformers, loader).from_pretrained(
                source, output_loading_info=True, **options
            )
        except (OSError, ValueError) as error:
            cause = str(error).strip().partition("\n")[0]
            raise PaddockError(f"The classifier {name} cannot be loaded: {cause}") from None
        if loading["missing_keys"]:
            # transformers would fill them in at random, and every score would be noise.
            raise PermanentError(f"{name} is no sequence classifier: it has no trained head.")
        self._model = (model.cuda() if torch.cuda.is_available() else model.float()).eval()
        positions = getattr(model.config, "max_position_embeddings", _MAX_LENGTH)
        self.max_length = int(min(self.tokenizer.model_max_length, positions, _MAX_LENGTH))
        self._can_pad = None not in (self.tokenizer.pad_token_id, model.config.pad_token_id)

    def encode_whole(self, text: str) -> list[dict[str, Any]]:
        """One encoding, or several if the text is longer than the model can read at once."""
        encoding = dict(self.tokenizer(text, split_special_tokens=True, verbose=False))
        if len(encoding["input_ids"]) <= self.max_length or len(text) == 1:
            return [encoding]
        middle = len(text) // 2
        return self.encode_whole(text[:middle]) + self.encode_whole(text[middle:])

    def _run(
        self, encodings: list[dict[str, Any]], forward: Callable[[Any], Any]
    ) -> list[list[float]]:
        """One row for each encoding. Those of like length share a batch, to waste no padding."""
        import torch

        lengths = [len(encoding["input_ids"]) for encoding in encodings]
        waiting = sorted(range(len(encodings)), key=lengths.__getitem__, reverse=True)
        rows: dict[int, list[float]] = {}
        while waiting:
            fitting = min(_BATCH_TOKENS // lengths[waiting[0]], _BATCH_SIZE)
            size = max(fitting, 1) if self._can_pad else 1
            batch, waiting = waiting[:size], waiting[size:]
            inputs = self.tokenizer.pad(
                [encodings[index] for index in batch], padding=size > 1, return_tensors="pt"
            )
            with torch.inference_mode():
                outputs = forward(inputs.to(self._model.device))
            rows.update(zip(batch, outputs.float().tolist(), strict=True))
        return [rows[index] for index in range(len(encodings))]


class Encoder(_Pretrained):
    """The first `layers` of a model that is built like BERT."""

    def __init__(self, name: str, revision: str, layers: int, settings: Settings) -> None:
        super().__init__(name, settings, "AutoModel", revision)
        del self._model.encoder.layer[layers:]

    def embeddings(self, texts: list[str]) -> list[list[float]]:
        """For each text, the mean direction of its tokens' hidden states."""

        def mean(inputs: Any) -> Any:
            mask = inputs["attention_mask"].unsqueeze(-1)
            states = self._model(**inputs).last_hidden_state
            return (states / states.norm(dim=-1, keepdim=True) * mask).sum(1) / mask.sum(1)

        pieces = [self.encode_whole(text) for text in texts]
        rows = iter(self._run([encoding for each in pieces for encoding in each], mean))
        return [np.mean([next(rows) for _ in each], axis=0).tolist() for each in pieces]


class Classifier(_Pretrained):
    def __init__(self, name: str, settings: Settings) -> None:
        super().__init__(name, settings, "AutoModelForSequenceClassification")
        config = self._model.config
        self.labels = [str(config.id2label[index]) for index in range(config.num_labels)]
        self.is_multi_label = config.problem_type == "multi_label_classification"

    def logits(self, encodings: list[dict[str, Any]]) -> list[list[float]]:
        return self._run(encodings, lambda inputs: self._model(**inputs).logits)

    @cached_property
    def _chat(self) -> tuple[ChatTokenizer, ChatTemplateLayout]:
        with tempfile.TemporaryDirectory() as folder:
            self.tokenizer.save_pretrained(folder)
            tokenizer = ChatTokenizer(TokenizerDefinition.read(Path(folder)))
        template = str(tokenizer.chat_template)
        return tokenizer, ChatTemplateLayout(template, tokenizer, add_start=False, is_open=False)

    def chat_ids(self, exchange: Conversation) -> list[int]:
        """The finished exchange in the classifier's own chat template, cut from the start."""
        tokenizer, layout = self._chat
        return tokenizer.encode(layout.render(exchange))[-self.max_length :]
