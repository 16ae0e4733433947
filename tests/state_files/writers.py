"""Writes records in upstream's HDF5 layouts."""

import gzip

import h5py
import numpy as np

from tests.support import DATA

GENERATED_FILE = DATA / "entity" / "generated.hdf5.gz"


def _concatenate(segments, dtype):
    return np.array([item for segment in segments for item in segment], dtype)


def _get_offsets(segments):
    return np.cumsum([0, *map(len, segments)], dtype=np.int64)


def _get_column(records, name):
    return [record["state"][name] for record in records]


def _get_played(record, option_count):
    return [index == record.get("human_choice") for index in range(option_count)]


def _create_row(record):
    use_visits = [1 + 9 * is_played for is_played in _get_played(record, 2)] if record["graph_type"] == 5 else [0, 0]
    return [0.5, 1, 1, record["graph_type"], *use_visits]


def create_draftzero_datasets(records):
    options = [record["options"] for record in records]
    nodes = [option for state_options in options for option in state_options]
    return {
        "node_ids": _concatenate(_get_column(records, "indices"), np.int32),
        "node_values": _concatenate(_get_column(records, "values"), np.int16),
        "node_ptr": _get_offsets(_get_column(records, "indices")),
        **{name: _concatenate(_get_column(records, name), np.uint16) for name in ("edge_child", "edge_parent")},
        "edge_label": _concatenate(_get_column(records, "edge_label"), np.int32),
        "edge_ptr": _get_offsets(_get_column(records, "edge_label")),
        "graph_type": np.array([record["graph_type"] for record in records], np.int8),
        "row_opt_ptr": _get_offsets(options),
        "opt_ptr": _get_offsets(nodes),
        "opt_node": _concatenate(nodes, np.int32),
        "opt_in_set": _concatenate([_get_played(record, len(record["options"])) for record in records], np.uint8),
    }


def create_magezero_datasets(records):
    """Each option keeps its first node."""
    nodes = [[option[0] for option in record["options"] if option] for record in records]
    visits = [
        [1 + 9 * is_played for is_played in _get_played(record, len(row))]
        for record, row in zip(records, nodes, strict=True)
    ]
    return {
        **{name: _concatenate(_get_column(records, name), np.int32) for name in records[0]["state"]},
        "offsets": _get_offsets(_get_column(records, "indices")),
        "edge_offsets": _get_offsets(_get_column(records, "edge_label")),
        "row": np.array([_create_row(record) for record in records], np.float32),
        "policy_offsets": _get_offsets(nodes),
        "policy_node": _concatenate(nodes, np.int32),
        "policy_visits": _concatenate(visits, np.int32),
    }


def write_generated_file(path):
    """One game of 157 states, as MageZero's own writer left it."""
    path.write_bytes(gzip.decompress(GENERATED_FILE.read_bytes()))
    return path


def read_datasets(path):
    with h5py.File(path) as file:
        return {name: item[:] for name, item in file.items() if isinstance(item, h5py.Dataset)}


def write_hdf5(path, datasets, **file_options):
    with h5py.File(path, "w", **file_options) as file:
        for name, array in datasets.items():
            if array is not None:
                file.create_dataset(name, data=array, compression="gzip")
    return path
