"""Turns a chat, with its pictures, into a model's inputs."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np

from twinrun.workers.wire import InputError


def read_picture(path: str) -> Any:
    from PIL import Image, ImageOps

    try:
        return ImageOps.exif_transpose(Image.open(path)).convert("RGB")
    except OSError as error:
        raise InputError(f"cannot read the picture {path}: {error}. Give the path of a picture's file") from error


def pictures_in(chat: dict[str, Any]) -> list[Any]:
    """Reads them from their files, and leaves in each one's place the mark that templates know. Nothing is fetched."""
    pictures = []
    for message in chat["messages"]:
        for part in message["content"] if isinstance(message.get("content"), list) else []:
            if not isinstance(part, dict) or part.get("type") not in ("image", "image_url"):
                continue
            place = next((part[key] for key in ("path", "image", "url", "image_url") if key in part), "")
            pictures.append(read_picture(str(Path(chat["folder"], place["url"] if isinstance(place, dict) else place))))
            part.clear()
            part["type"] = "image"
    return pictures


def encode(processor: Any, chat: dict[str, Any], pictures: list[Any]) -> dict[str, Any]:
    """A chat that ends with an answer is taken as it stands. Any other is opened for the model's turn."""
    messages = chat["messages"]
    if not processor.chat_template:
        raise InputError("a prompt is a chat, and the model has no chat template. Give plain texts")
    for message in messages if pictures else []:
        if isinstance(message.get("content"), str):
            message["content"] = [{"type": "text", "text": message["content"]}]
    try:
        text = processor.apply_chat_template(
            messages, tools=chat["tools"], add_generation_prompt=messages[-1]["role"] != "assistant", tokenize=False
        )
    except ImportError:
        raise
    except Exception as error:
        raise InputError(f"the model's chat template refuses a prompt: {str(error)[:200]}. Change that chat") from error
    if not pictures:
        return {name: np.array([row], np.int64) for name, row in processor(text, add_special_tokens=False).items()}
    # A processor adds the start token unless its template has written it.
    start = processor.tokenizer.bos_token
    adds_start = not (start and text.startswith(start))
    return dict(processor(text=[text], images=[pictures], add_special_tokens=adds_start, return_tensors="np"))
