"""The pretrained networks with random weights, in folders that both sides can load."""

import string

import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers, processors


def dinov2_network():
    torch.manual_seed(0)
    config = transformers.Dinov2Config(hidden_size=384, num_attention_heads=6, image_size=518)
    return transformers.Dinov2Model(config)


def dinov2(folder):
    dinov2_network().save_pretrained(folder)
    return folder


def siglip(folder):
    """Both towers. Its tokens are single letters, which cost the same as words."""
    tokens = ["<pad>", "<eos>", "<unk>", *string.ascii_lowercase]
    torch.manual_seed(0)
    text = {"vocab_size": len(tokens), "pad_token_id": 0, "bos_token_id": 0, "eos_token_id": 1}
    transformers.SiglipModel(transformers.SiglipConfig(text_config=text)).save_pretrained(folder)
    vocabulary = {token: index for index, token in enumerate(tokens)}
    tokenizer = Tokenizer(models.BPE(vocabulary, [], unk_token="<unk>"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.post_processor = processors.TemplateProcessing("$A <eos>", None, [("<eos>", 1)])
    tokenizer.save(str(folder / "tokenizer.json"))
    return folder
