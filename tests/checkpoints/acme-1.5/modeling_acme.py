"""As vendors write: no get_decoder, fixed keywords, and a generate that omits the prompt."""

import os
from pathlib import Path

import torch
from transformers import LlamaForCausalLM, PreTrainedModel

from .configuration_acme import AcmeConfig

Path(os.environ["ACME_MARK"]).touch()


class AcmeModel(PreTrainedModel):
    config_class = AcmeConfig

    def __init__(self, config):
        super().__init__(config)
        width, patch = config.llm_config.hidden_size, config.patch_size
        self.patch_embed = torch.nn.Conv2d(3, width, patch, patch)
        self.llm = LlamaForCausalLM(config.llm_config)
        self.post_init()

    def get_input_embeddings(self):
        return self.llm.get_input_embeddings()

    def get_output_embeddings(self):
        return self.llm.get_output_embeddings()

    def embed(self, input_ids, pixel_values):
        embeddings = self.get_input_embeddings()(input_ids).clone()
        if pixel_values is not None:
            features = self.patch_embed(pixel_values).permute(0, 2, 3, 1).flatten(0, 2)
            embeddings[input_ids == self.config.media_placeholder_token_id] = features
        return embeddings

    def forward(self, input_ids, attention_mask=None, pixel_values=None, use_cache=None):
        embeddings = self.embed(input_ids, pixel_values)
        return self.llm(
            inputs_embeds=embeddings, attention_mask=attention_mask, use_cache=use_cache
        )

    def generate(self, input_ids, pixel_values=None, **settings):
        return self.llm.generate(inputs_embeds=self.embed(input_ids, pixel_values), **settings)
