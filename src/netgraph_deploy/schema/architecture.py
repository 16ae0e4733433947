"""A network's sizes and variant settings."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any, Literal, Self, get_args

from netgraph_deploy.errors import InputError
from netgraph_deploy.schema.families import FAMILIES, Family, FamilyName
from netgraph_deploy.schema.features import NodeType

Direction = Literal["up", "down", "both"]
"""Where an edge with a typed child sends a token: to the parent, to the child, or to both.

An edge whose child is a visible leaf sends a token to the parent in every direction.
"""
ValueEncoding = Literal["bucket", "scaled"]
ValueToken = Literal["cls", "root", "players"]
ValueLoss = Literal["mse", "ce"]

VALUE_SCALE = 20
"""With `value_encoding` "scaled", a leaf adds its value divided by this, times `value_vector`."""

_MAGEZERO_DEFAULTS = {"d_model": 256, "ff": 512}
_LOCAL_SIZES = {"local_d_model": "d_model", "local_n_heads": "heads", "local_d_ff": "ff"}
_ALIASES = {"n_heads": "heads", "d_ff": "ff", "n_passes": "passes"}
_DRAFTZERO_KEYS = {"type", "heads", "ff", "passes", "local_depth", "head_hidden"}
_SHARED_KEYS = {"d_model", "global_layers", "dropout", "leaf_dropout"}
# containment_row has an effect only with an unsupported value of pointers.
_IGNORED_KEYS = {
    *("dropout", "leaf_dropout", "entity_dropout", "embed_std", "embed_seed"),
    *("policy_domain", "legality_weight", "legality_heads", "containment_row"),
}
# Other values select another network, or a variant for which no upstream outputs are available to test against.
_FIXED_VALUES = {
    "type": "graph",
    "net": "graph",
    "local": "sequential",
    "global_tokens": "internal",
    "pointers": "down",
    "owner_context": False,
    "flat_zones": False,
    "interleave": False,
}
_CHOICES: dict[str, tuple[object, ...]] = {
    "value_encoding": get_args(ValueEncoding),
    "value_token": get_args(ValueToken),
    "value_loss": get_args(ValueLoss),
    "hide_decider": (False, True),
    "root_first": (False, True),
    "family": get_args(FamilyName),
}
# The upper bounds are far above any real network. They prevent a corrupt count from exhausting memory.
_INTEGER_RANGES = {
    **dict.fromkeys(("d_model", "heads", "ff", "head_hidden"), (1, 2**20)),
    **dict.fromkeys(("passes", "local_depth", "global_layers"), (1, 64)),
    "registers": (0, 64),
    "decision_row": (-1, 2**30),
}


def _parse_setting(key: str, name: str, value: Any) -> object:
    if name in _INTEGER_RANGES:
        low, high = _INTEGER_RANGES[name]
        if type(value) is not int or not low <= value <= high:
            raise InputError(f"arch.{key} must be an integer in [{low}, {high}], not {value!r:.40}")
    elif name in _CHOICES:
        if value not in _CHOICES[name]:
            raise InputError(f"arch.{key} is {value!r:.40}; supported: {', '.join(map(str, _CHOICES[name]))}")
    elif name == "directions":
        if not isinstance(value, list | tuple) or not value or any(item not in get_args(Direction) for item in value):
            raise InputError(f"arch.directions is {value!r:.60}; it must list up, down or both for each pass")
        return tuple(value)
    else:
        raise InputError(f"arch.{key} is unknown, so this may be another network")
    return value


@dataclass(frozen=True)
class Architecture:
    """The defaults are DraftZero's."""

    d_model: int = 512
    heads: int = 4
    ff: int = 1024
    passes: int = 2
    local_depth: int = 1
    global_layers: int = 2
    head_hidden: int = 256
    directions: tuple[Direction, ...] = ("up", "up")
    value_encoding: ValueEncoding = "bucket"
    value_token: ValueToken = "cls"
    value_loss: ValueLoss = "mse"
    hide_decider: bool = False
    decision_row: int = -1
    registers: int = 0
    family: FamilyName = "tree"
    root_first: bool = False

    @classmethod
    def parse(cls, arch: object, inferred: Mapping[str, object] = {}) -> Self:
        """Parse DraftZero's or MageZero's `arch`. An unknown key could change the outputs, so it is rejected.

        `inferred` has the settings that the tensors show, which `arch` must not contradict.
        """
        if not isinstance(arch, Mapping):
            raise InputError("arch must be a mapping")
        settings: dict[str, Any] = {}
        for key, value in arch.items():
            name = _ALIASES.get(key, str(key))
            if name in _FIXED_VALUES:
                if value != _FIXED_VALUES[name]:
                    raise InputError(
                        f"arch.{key} is {value!r:.40}, which selects another network or an unsupported variant; "
                        f"supported: {_FIXED_VALUES[name]!r}"
                    )
            elif name not in _IGNORED_KEYS and name not in _LOCAL_SIZES and (name, value) != ("directions", None):
                parsed = _parse_setting(key, name, value)
                if settings.setdefault(name, parsed) != parsed:
                    raise InputError(f"arch sets {name} twice, to {settings[name]} and {value}")
        keys = {_ALIASES.get(key, key): key for key in arch}
        for name, value in inferred.items():
            if settings.setdefault(name, _parse_setting(name, name, value)) != value:
                raise InputError(f"arch.{keys[name]} is {settings[name]}, but the tensors show {value}")
        family = FAMILIES[settings.get("family", cls.family)]
        for name, value in family.fixed_settings.items():
            if settings.setdefault(name, value) != value:
                raise InputError(f"arch.{name} is {settings[name]}, but the {family.name} network has {value}")
        if arch.keys().isdisjoint(_DRAFTZERO_KEYS) and arch.keys() - _SHARED_KEYS:
            settings = _MAGEZERO_DEFAULTS | settings
        settings.setdefault("directions", ("up",) * settings.get("passes", cls.passes))
        architecture = cls(**settings)
        for key, name in _LOCAL_SIZES.items():
            if key in arch and arch[key] != (size := getattr(architecture, name)):
                raise InputError(
                    f"arch.{key} is {arch[key]!r:.40}, but the global layers have {size}; "
                    "separate sizes for the local layers are unsupported"
                )
        return architecture

    def __post_init__(self) -> None:
        if self.d_model % self.heads:
            raise InputError(f"arch.d_model ({self.d_model}) must be a multiple of heads ({self.heads})")
        if len(self.directions) != self.passes:
            raise InputError(f"arch.directions has {len(self.directions)} entries for {self.passes} passes")
        if {"down", "both"} <= set(self.directions):
            raise InputError("arch.directions combines down and both, which MageZero rejects too")
        if self.family == "entity" and set(self.directions) != {"up"}:
            raise InputError(f"arch.directions is {list(self.directions)}, but the entity network has only up passes")

    def to_config(self) -> dict[str, Any]:
        """Every setting, as the `arch` of a config."""
        return {"type": "graph", **asdict(self), "directions": list(self.directions)}

    def get_family(self) -> Family:
        return FAMILIES[self.family]

    @property
    def node_types(self) -> tuple[NodeType, ...]:
        """Without LEAF, in the row order of `type_embedding.weight`."""
        return self.get_family().node_types

    def get_stage_order(self, direction: Direction) -> tuple[NodeType, ...]:
        """The order in which a pass updates the node types."""
        order = self.get_family().stage_order
        if self.root_first:
            order = (NodeType.ROOT, *(node_type for node_type in order if node_type != NodeType.ROOT))
        return order if direction == "up" else order[::-1]

    def list_stages(self) -> list[tuple[int, NodeType]]:
        """Each stage's pass index and node type, in execution order."""
        passes = enumerate(map(self.get_stage_order, self.directions))
        return [(pass_index, node_type) for pass_index, order in passes for node_type in order]

    @property
    def hash_depth(self) -> int:
        """How many edges away a node's output can depend on: each stage propagates one edge further."""
        return self.passes * len(self.node_types)

    def get_local_prefixes(self, pass_index: int, node_type: NodeType) -> list[str]:
        """The tensor name prefixes of one stage's blocks."""
        stage = f"{pass_index}.{node_type.name}"
        return [f"local_layers.{stage}", *(f"local_extra.{stage}.{index}" for index in range(self.local_depth - 1))]

    def get_global_prefixes(self) -> list[str]:
        """The tensor name prefixes of the global blocks."""
        return [f"global_layers.layers.{index}" for index in range(self.global_layers)]
