"""Times MiniLM and ResNet-50 in PyTorch's eager mode, in bf16 with seeded weights, on the first card.

PyTorch gets its best settings: fused attention, channels last, cuDNN's own search, and batch norms folded into the
convolutions as they are in the ONNX export. "From host to host" is the work that gpu_model times: f32 or integer inputs
in ordinary memory, and f32 outputs there.
"""

import statistics
import time
from collections.abc import Callable

import torch
from torch.nn.utils.fusion import fuse_conv_bn_eval
from transformers import BertConfig, BertModel, ResNetConfig, ResNetForImageClassification

BATCHES = (1, 64)
TOKENS = 128
WARM_UP_RUNS = 10
TIMED_RUNS = 41

Forward = Callable[[list[torch.Tensor]], torch.Tensor]


def median_ms(run: Callable[[], object]) -> float:
    times = []
    for _ in range(WARM_UP_RUNS + TIMED_RUNS):
        start = time.perf_counter()
        run()
        torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return statistics.median(times[WARM_UP_RUNS:]) * 1e3


def report(name: str, forward: Forward, inputs: list[torch.Tensor]) -> None:
    resident = [each.cuda() for each in inputs]
    whole = median_ms(lambda: forward([each.cuda() for each in inputs]).float().cpu())
    alone = median_ms(lambda: forward(resident))
    print(
        f"{name} batch {len(inputs[0])}: PyTorch bf16 {whole:8.3f} ms from host to host, {alone:8.3f} ms without copies"
    )


def minilm() -> Forward:
    config = BertConfig(
        hidden_size=384, num_hidden_layers=6, num_attention_heads=12, intermediate_size=1536, attn_implementation="sdpa"
    )
    model = BertModel(config, add_pooling_layer=False).eval().to("cuda", torch.bfloat16)
    return lambda inputs: model(*inputs).last_hidden_state


def resnet() -> Forward:
    model = ResNetForImageClassification(ResNetConfig(num_labels=1000)).eval()
    for layer in list(model.modules()):
        if hasattr(layer, "normalization"):
            layer.convolution = fuse_conv_bn_eval(layer.convolution, layer.normalization)
            layer.normalization = torch.nn.Identity()
    model = model.to("cuda", torch.bfloat16, memory_format=torch.channels_last)
    return lambda inputs: model(inputs[0].to(torch.bfloat16, memory_format=torch.channels_last)).logits


def main() -> None:
    torch.manual_seed(0)
    torch.backends.cudnn.benchmark = True
    print(f"PyTorch {torch.__version__} on {torch.cuda.get_device_name()}")
    embed, classify = minilm(), resnet()
    with torch.inference_mode():
        for batch in BATCHES:
            ids = torch.randint(1000, (batch, TOKENS))
            report("minilm", embed, [ids, torch.ones_like(ids), torch.zeros_like(ids)])
            report("resnet-50", classify, [torch.randn(batch, 3, 224, 224)])


if __name__ == "__main__":
    main()
