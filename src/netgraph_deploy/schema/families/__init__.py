"""The network families, one module each."""

from netgraph_deploy.schema.families.entity import ENTITY
from netgraph_deploy.schema.families.family import Family, FamilyName
from netgraph_deploy.schema.families.tree import TREE

__all__ = ["ENTITY", "FAMILIES", "TREE", "Family", "FamilyName"]

FAMILIES: dict[FamilyName, Family] = {family.name: family for family in (TREE, ENTITY)}
