"""Writes Delta and Iceberg tables, in a folder or on moto. What their libraries cannot write is made by hand."""

import json
import shutil
import struct
import uuid
from pathlib import Path

import boto3
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from deltalake import DeltaTable, write_deltalake
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.io.pyarrow import _dataframe_to_data_files
from pyiceberg.manifest import DataFile, DataFileContent, FileFormat
from pyiceberg.table.snapshots import Operation
from pyiceberg.types import LongType
from pyroaring import BitMap64

BUCKET = "lakes"
KEY, SECRET = "dummy-key-id", "dummy-secret-value"
_Z85 = "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ.-:+=^!/*?&<>()[]{}@%$#"


class Folder:
    endpoint = None

    def __init__(self, folder):
        self.root = str(folder)

    def read(self, location):
        return Path(location.removeprefix("file://")).read_bytes()

    def write(self, location, content):
        (path := Path(location.removeprefix("file://"))).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)

    def remove(self, location):
        Path(location.removeprefix("file://")).unlink()

    def below(self, folder):
        return sorted(str(path) for path in Path(folder).rglob("*") if path.is_file())


class Bucket:
    def __init__(self, endpoint):
        self.endpoint, self.root = endpoint, f"s3://{BUCKET}/{uuid.uuid4().hex}"
        self.client = boto3.client("s3", endpoint_url=endpoint, aws_access_key_id=KEY, aws_secret_access_key=SECRET)

    def _object(self, location):
        return {"Bucket": BUCKET, "Key": location.removeprefix(f"s3://{BUCKET}/")}

    def read(self, location):
        return self.client.get_object(**self._object(location))["Body"].read()

    def write(self, location, content):
        self.client.put_object(**self._object(location), Body=content)

    def remove(self, location):
        self.client.delete_object(**self._object(location))

    def below(self, folder):
        listed = self.client.list_objects_v2(Bucket=BUCKET, Prefix=self._object(folder)["Key"] + "/")
        return [f"s3://{BUCKET}/{each['Key']}" for each in listed.get("Contents", ())]


def as_parquet(rows, **options):
    pq.write_table(rows, sink := pa.BufferOutputStream(), **options)
    return sink.getvalue().to_pybytes()


class Lake:
    """Its tables are in the schema `main`. `source` is its entry in config/sources.yaml."""

    def __init__(self, store):
        self.store = store

    def location(self, name):
        return f"{self.store.root}/main/{name}"

    def rows_in(self, file):
        return pq.read_table(pa.BufferReader(self.store.read(file)))

    def drop(self, name):
        for file in self.store.below(self.location(name)):
            self.store.remove(file)
        if not self.store.endpoint:
            shutil.rmtree(self.location(name))

    def vacuum(self, name):
        live = {file.removeprefix("file://") for file in self.files(name)}
        for file in self.store.below(self.location(name)):
            if file.endswith(".parquet") and "_delta_log" not in file and file not in live:
                self.store.remove(file)


class Delta(Lake):
    format = "delta"

    def __init__(self, store, folder):
        super().__init__(store)
        self.source = {"delta": store.root}
        self._options = store.endpoint and {"aws_allow_http": "true", "aws_endpoint_url": store.endpoint}

    def table(self, name):
        return DeltaTable(self.location(name), storage_options=self._options)

    def _write(self, name, rows, **options):
        write_deltalake(self.location(name), rows, storage_options=self._options, **options)

    def create(self, name, rows, partition=None, *, mapped=False):
        mapping = {"delta.columnMapping.mode": "name"} if mapped else None
        self._write(name, rows, partition_by=partition, configuration=mapping)

    def append(self, name, rows):
        self._write(name, rows, mode="append")

    def overwrite(self, name, rows):
        self._write(name, rows, mode="overwrite")

    def delete(self, name, condition):
        self.table(name).delete(condition)

    def compact(self, name):
        self.table(name).optimize.compact()

    def roll_back(self, name, version):
        self.table(name).restore(int(version))

    def version(self, name):
        return str(self.table(name).version())

    def files(self, name):
        return self.table(name).file_uris()

    def add_column(self, name, column):
        def add(fields, settings):
            mapping = {}
            if last := settings.get("delta.columnMapping.maxColumnId"):
                settings["delta.columnMapping.maxColumnId"] = str(number := int(last) + 1)
                mapping = {"delta.columnMapping.id": number, "delta.columnMapping.physicalName": f"col-{number}"}
            fields.append({"name": column, "type": "long", "nullable": True, "metadata": mapping})

        self._alter(name, add)

    def rename_column(self, name, old, new):
        self._alter(name, lambda fields, _: next(each for each in fields if each["name"] == old).update(name=new))

    def drop_column(self, name, column):
        self._alter(name, lambda fields, _: fields.remove(next(each for each in fields if each["name"] == column)))

    def _alter(self, name, change):
        facts = self._actions(name, "metaData")[-1]
        schema = json.loads(facts["schemaString"])
        change(schema["fields"], facts["configuration"])
        self.commit(name, {"metaData": facts | {"schemaString": json.dumps(schema)}})

    def mark_deleted(self, name, file, positions):
        """With a deletion vector, which lies in the log itself."""
        added = next(each for each in self._actions(name, "add") if file.endswith(each["path"]))
        content = struct.pack("<I", 1681511377) + BitMap64(positions).serialize()
        words = struct.iter_unpack(">I", content + bytes(-len(content) % 4))
        text = "".join(_Z85[word // 85**place % 85] for (word,) in words for place in range(4, -1, -1))
        vector = {"storageType": "i", "pathOrInlineDv": text, "sizeInBytes": len(content)}
        self.need(name, "deletionVectors")
        self.commit(
            name,
            {"remove": {"path": added["path"], "dataChange": True, "deletionTimestamp": 1}},
            {"add": added | {"deletionVector": vector | {"cardinality": len(positions)}}},
        )

    def need(self, name, feature):
        features = [feature, *["columnMapping"] * bool(self._actions(name, "metaData")[-1]["configuration"])]
        versions = {"minReaderVersion": 3, "minWriterVersion": 7}
        self.commit(name, {"protocol": versions | {"readerFeatures": features, "writerFeatures": features}})

    def log(self, name):
        return [file for file in self.store.below(f"{self.location(name)}/_delta_log") if file.endswith(".json")]

    def _actions(self, name, kind):
        lines = (json.loads(line) for file in self.log(name) for line in self.store.read(file).splitlines())
        return [line[kind] for line in lines if kind in line]

    def commit(self, name, *actions):
        file = f"{self.location(name)}/_delta_log/{len(self.log(name)):020}.json"
        self.store.write(file, "\n".join(map(json.dumps, actions)).encode())


class Iceberg(Lake):
    format = "iceberg"

    def __init__(self, store, folder):
        super().__init__(store)
        home = store.root if store.endpoint else f"file://{store.root}"
        properties = {"type": "sql", "uri": f"sqlite:///{folder}/catalog.db", "warehouse": home}
        self.source = {"iceberg": properties | {"name": "ice"}}
        reach = {"s3.endpoint": store.endpoint, "s3.region": "us-east-1"} if store.endpoint else {}
        self.catalog = SqlCatalog("ice", **properties, **reach)
        self.catalog.create_namespace("main")

    def table(self, name):
        return self.catalog.load_table(("main", name))

    def create(self, name, rows, partition=None, *, mapped=False):
        with self.catalog.create_table_transaction(("main", name), rows.schema) as change:
            if partition:
                with change.update_spec() as spec:
                    spec.add_identity(partition)
            if len(rows):
                change.append(rows)

    def drop(self, name):
        self.catalog.drop_table(("main", name))
        super().drop(name)

    def append(self, name, rows):
        self.table(name).append(rows)

    def overwrite(self, name, rows):
        self.table(name).overwrite(rows)

    def delete(self, name, condition):
        self.table(name).delete(condition)

    def compact(self, name):
        """An overwrite, which is then labelled as other engines label a rewrite of files."""
        table = self.table(name)
        if len(tasks := list(table.scan().plan_files())) < 2:
            return
        with table.transaction() as change, change.update_snapshot().overwrite() as snapshot:
            for task in tasks:
                snapshot.delete_data_file(task.file)
            for file in _dataframe_to_data_files(table.metadata, table.scan().to_arrow(), table.io):
                snapshot.append_data_file(file)
        metadata = json.loads(self.store.read(location := self.table(name).metadata_location))
        metadata["snapshots"][-1]["summary"]["operation"] = "replace"
        self.store.write(location, json.dumps(metadata).encode())

    def roll_back(self, name, version):
        self.table(name).manage_snapshots().rollback_to_snapshot(int(version.partition("/")[0])).commit()

    def version(self, name):
        metadata = self.table(name).metadata
        return f"{metadata.current_snapshot_id}/{metadata.current_schema_id}"

    def files(self, name):
        return [task.file.file_path for task in self.table(name).scan().plan_files()]

    def add_column(self, name, column):
        self.table(name).update_schema().add_column(column, LongType()).commit()

    def rename_column(self, name, old, new):
        self.table(name).update_schema().rename_column(old, new).commit()

    def drop_column(self, name, column):
        self.table(name).update_schema().delete_column(column).commit()

    def mark_deleted(self, name, file, positions):
        deletes = pa.table({"file_path": [file] * len(positions), "pos": positions})
        self._add_deletes(name, deletes, content=DataFileContent.POSITION_DELETES)

    def delete_by_equality(self, name, rows):
        self._add_deletes(name, rows, content=DataFileContent.EQUALITY_DELETES, equality_ids=[1])

    def _add_deletes(self, name, rows, **facts):
        table, content = self.table(name), as_parquet(rows)
        self.store.write(location := f"{table.location()}/data/{uuid.uuid4()}.deletes", content)
        sizes = {"record_count": len(rows), "file_size_in_bytes": len(content)}
        partition = next(iter(table.scan().plan_files())).file.partition
        file = DataFile.from_args(
            file_path=location, file_format=FileFormat.PARQUET, partition=partition, **sizes, **facts
        )
        file.spec_id = table.spec().spec_id
        with table.transaction() as change, change.update_snapshot().fast_append() as snapshot:
            snapshot._operation = Operation.DELETE
            snapshot.append_data_file(file)


def replace_in_place(lake, name, column, change, file=None):
    """Writes other values over a data file, by default the table's first, in as many bytes."""
    file = file or lake.files(name)[0]
    rows, size = lake.rows_in(file), len(lake.store.read(file))
    place = rows.schema.get_field_index(column)
    changed = rows.set_column(place, rows.schema.field(place), pc.cast(change(rows[column]), rows[column].type))
    content = as_parquet(changed, store_schema=False, write_statistics=False, use_dictionary=False)
    footer = struct.unpack("<I", content[-8:-4])[0] + 8
    lake.store.write(file, content[:-footer] + bytes(size - len(content)) + content[-footer:])
