"""What a rule would see of some data."""

from karhutla_dq.names import quote
from karhutla_dq.project.read_options import ReadOptions
from karhutla_dq.readers.open import open_dataset


def contents(data, table=None, columns=None, **options):
    """{column: its values, in order}, of the columns asked for."""
    with open_dataset(data, table, ReadOptions(**options), columns) as dataset:
        return {
            name: [row[0] for row in dataset.source.fetch(f"SELECT {quote(name)} FROM {dataset.relation}")]
            for name in dataset.source.columns(dataset.relation)
            if columns is None or name.lower() in columns
        }


def types(data, table=None, columns=None, **options):
    with open_dataset(data, table, ReadOptions(**options), columns) as dataset:
        return dataset.source.columns(dataset.relation)


def saved(folder, content, name="data.csv"):
    path = folder / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path
