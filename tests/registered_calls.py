"""Valid arguments for everything in torch.ops.infini, the private operators included."""

import torch

from example_calls import OPERATORS, backward_op, example
from helpers import strided, tables, wide
from serving_calls import CacheCall

REGISTERED = sorted(
    name.removeprefix("infini::")
    for name in torch._C._dispatch_get_all_op_names()
    if name.startswith("infini::")
)
LAYOUTS = {
    "contiguous": lambda x: x,
    "transposed": lambda x: x.transpose(0, 2).contiguous().transpose(0, 2),
    "sliced": lambda x: strided(x.shape, [2 * stride for stride in x.stride()], x.dtype, x.device, 1),
    "empty": lambda x: x,
}


def calls_for(name, layout, device):
    """The arguments for each registered op that belongs to an operator."""
    call = example(name, device=device, batch=0 if layout == "empty" else 2)
    call.data = [LAYOUTS[layout](x) for x in call.data]
    outs = [LAYOUTS[layout](out) for out in call.new_outputs()]
    backward = {
        "causal_softmax": lambda: [*outs, *call(), 0.5],
        "masked_softmax": lambda: [*outs, *call(), *call.data, False, 0.5, None, 20.0],
        "rms_norm": lambda: [*outs, *call.arguments, None, 0.1, 0.0, False],
        "add_rms_norm": lambda: [outs[0], call.data[0], *call.rest, outs[1], 0.1, 1.0, True],
    }.get(name, lambda: [*outs, *(call.rest or call.data), *call.options.values()])()
    calls = {
        name: [*call.requiring_grad(), *call.rest, *call.options.values()],
        f"{name}_out": [*outs, *call.arguments],
        backward_op(name): backward,
    }
    if layout == "contiguous":
        calls |= {f"_check_{name}": [[], *call.arguments], f"_check_{backward_op(name)}": [[], *backward]}
    return calls


def other_calls(device):
    with_shares = [wide((2, 3, 4), device=device), None, wide(2, device=device), True, 0.5, 2, None]
    rows, weight = wide((3, 8), device=device), wide(8, device=device)
    mixed = [rows.bfloat16(), rows.t().contiguous().t(), weight, rows, 0.1, 0.0, True]
    cache = CacheCall(device=device, normed="qk").arguments  # opcheck cannot compare float8 inputs
    return {
        "_mixed_rms_norm_backward": mixed,
        "_check__mixed_rms_norm_backward": [[], *mixed],
        "silu_and_mul_fp8": [rows.t().contiguous().t()],
        "_check_silu_and_mul_fp8": [[], rows],
        **dict.fromkeys(["rope_and_cache_", "_check_rope_and_cache", "_rope_and_stage"], cache),
        "_softmax_with_sink_shares": with_shares,
        "_check__softmax_with_sink_shares": [[], *with_shares],
        "_check_device": ["swiglu", torch.device(device)],
        "_rope_heads_first": [
            *(wide((2, heads, 3, 8), device=device).requires_grad_() for heads in (4, 2)),
            *(table.repeat(1, 1, 2) for table in tables(1, 3, 2, device=device)),
            1,
            2,
        ],
        "_checked_positions": [torch.arange(6, dtype=torch.int16, device=device).view(2, 3).t(), 6, "rope"],
    }


def arguments_for(op, device):
    """A value for every argument of the schema, also for those with a default."""
    family = op.removeprefix("_check_").removesuffix("_out")
    owners = [name for name in OPERATORS if family in (name, backward_op(name))]
    given = (calls_for(owners[0], "contiguous", device) if owners else other_calls(device))[op]
    schema = getattr(torch.ops.infini, op).default._schema
    return [*given, *(argument.default_value for argument in schema.arguments[len(given) :])]
