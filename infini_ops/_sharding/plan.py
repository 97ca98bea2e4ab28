"""Chooses the placements with which an operator is right on local shards.

A rule labels each dimension of each tensor. Dimensions with one label are split together, and a tensor
without that label is replicated.
"""

from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from torch.distributed.tensor import Partial, Placement, Replicate, Shard

Labels = Sequence[Hashable]

WHOLE = "whole"  # the label of a dimension that must not be split
SUMMED = "summed"  # the label of an output's one dimension, where all others have been summed away


@dataclass(frozen=True)
class Heads:
    """The label of one input's heads. q's and k's may each be split or not, side by side."""

    of: str


@dataclass(frozen=True)
class Placed:
    """A tensor as one dimension of the mesh sees it."""

    labels: Labels
    placement: Placement

    @property
    def split(self) -> Hashable:
        # Not isinstance: a strided shard does not line up with the plain shards of other tensors.
        return self.labels[self.placement.dim] if type(self.placement) is Shard else WHOLE


def choose_splits(voters: Sequence[Placed]) -> set[Hashable]:
    """The labels to split along, chosen so that as many voters as possible stay as they are."""
    votes = Counter(voter.split for voter in voters if voter.split != WHOLE)
    if not votes:
        return set()
    ((winner, _),) = votes.most_common(1)
    return {label for label in votes if isinstance(label, Heads)} if isinstance(winner, Heads) else {winner}


def placement_for(labels: Labels, splits: set[Hashable]) -> Placement:
    if splits and SUMMED in labels:
        return Partial()
    return next((Shard(dim) for dim, label in enumerate(labels) if label in splits), Replicate())
