"""Small checkpoints that between them use every architecture, head and option: a class, and what its config adds."""

from typing import Any

Config = dict[str, Any]
LLAMA = "LlamaForCausalLM"
TRAINED = "original_max_position_embeddings"
THREE_LABELS = {"id2label": {"0": "a", "1": "b", "2": "c"}}
WINDOW = {"use_sliding_window": True, "sliding_window": 9}

VARIANTS: dict[str, tuple[str, Config]] = {
    "llama": (LLAMA, {}),
    "llama, tied, biases": (LLAMA, {"tie_word_embeddings": True, "attention_bias": True, "mlp_bias": True}),
    "llama, own head size": (LLAMA, {"head_dim": 24, "num_key_value_heads": 1, "rms_norm_eps": 0.01}),
    "llama, gelu": (LLAMA, {"hidden_act": "gelu", "num_key_value_heads": 4, "rope_theta": 500.0}),
    "llama, linear": (LLAMA, {"rope_scaling": {"type": "linear", "factor": 3.0}}),
    "llama, dynamic": (LLAMA, {"rope_scaling": {"rope_type": "dynamic", "factor": 3.0}}),
    "llama, llama3": (
        LLAMA,
        {
            "rope_scaling": {
                "rope_type": "llama3",
                "factor": 8.0,
                "low_freq_factor": 1.0,
                "high_freq_factor": 4.0,
                TRAINED: 128,
            }
        },
    ),
    "llama, yarn": (LLAMA, {"rope_scaling": {"rope_type": "yarn", "factor": 4.0, TRAINED: 64}}),
    "llama, yarn's options": (
        LLAMA,
        {
            "rope_scaling": {
                "rope_type": "yarn",
                "factor": 4.0,
                "beta_fast": 8.0,
                "beta_slow": 0.5,
                "mscale": 2.0,
                "mscale_all_dim": 0.5,
                "truncate": False,
            }
        },
    ),
    "llama, longrope": (
        LLAMA,
        {
            TRAINED: 128,
            "rope_scaling": {
                "rope_type": "longrope",
                "short_factor": [1 + i / 4 for i in range(8)],
                "long_factor": [2.0 + i for i in range(8)],
            },
        },
    ),
    "llama, no head": ("LlamaModel", {}),
    "mistral": ("MistralForCausalLM", {}),
    "mistral, no window": ("MistralForCausalLM", {"sliding_window": None}),
    "qwen2": ("Qwen2ForCausalLM", {"sliding_window": 9, "max_window_layers": 0}),
    "qwen2, late window": ("Qwen2ForCausalLM", {**WINDOW, "max_window_layers": 1}),
    "qwen3": ("Qwen3ForCausalLM", {"tie_word_embeddings": True}),
    "qwen3, early window, biases": (
        "Qwen3ForCausalLM",
        {**WINDOW, "layer_types": ["sliding_attention", "full_attention"], "attention_bias": True},
    ),
    "gpt2": ("GPT2LMHeadModel", {}),
    "gpt2, scaled by layer": ("GPT2LMHeadModel", {"scale_attn_by_inverse_layer_idx": True, "n_inner": 80}),
    "gpt2, unscaled, untied": (
        "GPT2LMHeadModel",
        {"scale_attn_weights": False, "tie_word_embeddings": False, "activation_function": "quick_gelu"},
    ),
    "bert": ("BertModel", {}),
    "bert, labels": ("BertForSequenceClassification", {"hidden_act": "gelu_new", "layer_norm_eps": 0.01}),
    "bert, token labels": ("BertForTokenClassification", {**THREE_LABELS, "hidden_act": "relu"}),
    "roberta": ("RobertaModel", {"pad_token_id": 0}),
    "roberta, labels": ("RobertaForSequenceClassification", THREE_LABELS),
    "xlm-r": ("XLMRobertaModel", {}),
    "xlm-r, labels": ("XLMRobertaForSequenceClassification", {}),
    "distilbert": ("DistilBertModel", {}),
    "distilbert, labels": ("DistilBertForSequenceClassification", THREE_LABELS),
    "distilbert, answers": ("DistilBertForQuestionAnswering", {}),
    "wav2vec2": ("Wav2Vec2ForCTC", {}),
    "wav2vec2, layer norms": (
        "Wav2Vec2ForCTC",
        {"feat_extract_norm": "layer", "do_stable_layer_norm": True, "conv_bias": True},
    ),
    "wav2vec2, no head, odd kernel": ("Wav2Vec2Model", {"num_conv_pos_embeddings": 5}),
    "resnet": ("ResNetForImageClassification", THREE_LABELS),
    "resnet, basic": ("ResNetForImageClassification", {**THREE_LABELS, "layer_type": "basic", "hidden_act": "gelu"}),
    "resnet, no head, early strides": (
        "ResNetModel",
        {"downsample_in_first_stage": True, "downsample_in_bottleneck": True},
    ),
    "vit": ("ViTForImageClassification", THREE_LABELS),
    "vit, no head, no biases": ("ViTModel", {"qkv_bias": False}),
}
