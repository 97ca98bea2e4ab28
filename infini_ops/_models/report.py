"""What `patch` returns."""

from collections import Counter
from dataclasses import dataclass


@dataclass(frozen=True)
class Replaced:
    module: str  # as in named_modules()
    part: str  # "RoPE", "softmax", "gated activation" or "RMSNorm"


@dataclass(frozen=True)
class Skipped:
    module: str
    part: str
    reason: str


@dataclass(frozen=True)
class PatchReport:
    """Printed, it is a summary."""

    replaced: list[Replaced]
    skipped: list[Skipped]

    def __str__(self) -> str:
        kinds = Counter(("replaced", entry.part, "") for entry in self.replaced)
        kinds.update(("left", entry.part, f": {entry.reason}") for entry in self.skipped)
        lines = [
            f"{verb} {part} in {count} module{'s' * (count > 1)}{reason}"
            for (verb, part, reason), count in kinds.items()
        ]
        return "\n".join(lines) or "found no attention, no MLP and no RMSNorm"
