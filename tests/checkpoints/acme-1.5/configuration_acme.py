from transformers import LlamaConfig, PretrainedConfig


class AcmeConfig(PretrainedConfig):
    model_type = "acme"

    def __init__(self, llm_config=None, patch_size=8, **settings):
        self.llm_config = LlamaConfig(**(llm_config or {}))
        self.patch_size = patch_size
        super().__init__(**settings)
