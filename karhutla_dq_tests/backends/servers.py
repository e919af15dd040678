"""Real PostgreSQL, MariaDB and Spark on loopback, as root or not. Each is a context manager that stops its server."""

import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
import warnings
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path
from urllib.parse import quote

import duckdb
import pyarrow.parquet as pq

from karhutla_dq.names import quote as quoted
from karhutla_dq_tests.projects import needs

PASSWORD = "s3cr@t/w:rd"
_START_SECONDS = 240


def _free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


def _program(name, *folders):
    return shutil.which(name, path=os.pathsep.join([*map(str, folders), os.environ["PATH"]]))


@contextmanager
def _folder(owner=None):
    """Outside pytest's own, which only its user may enter. Neither database runs as root."""
    with tempfile.TemporaryDirectory(prefix="karhutla-server-", ignore_cleanup_errors=True) as folder:
        as_owner = []
        if owner and os.geteuid() == 0:
            shutil.chown(folder, owner)
            # Popen's own `user` would fork, and gRPC's threads can abort a forked child before it starts.
            as_owner = ["setpriv", "--reuid", owner]
        yield Path(folder), as_owner


@contextmanager
def _serving(command, folder, connect, stop=signal.SIGKILL, env=None):
    """Gives what `connect` does, once it succeeds."""
    log = folder / "log"
    with log.open("wb") as output:
        process = subprocess.Popen(command, stdout=output, stderr=output, start_new_session=True, cwd=folder, env=env)
    try:
        give_up = time.monotonic() + _START_SECONDS
        while True:
            try:
                connection = connect()
                break
            except Exception:
                assert process.poll() is None and time.monotonic() < give_up, log.read_text()[-3000:]
                time.sleep(0.1)
        yield connection
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, stop)
        process.wait(60)


class Postgres:
    name = "PostgreSQL"
    catalog = "postgres"
    schema = "public"

    def __init__(self, port, database="postgres"):
        from adbc_driver_postgresql import dbapi

        self.port = port
        self.url = f"postgresql://owner:{quote(PASSWORD, safe='')}@127.0.0.1:{port}/{database}"
        self.connection = dbapi.connect(self.url, autocommit=True)

    def run(self, *statements):
        with self.connection.cursor() as cursor:
            for statement in statements:
                cursor.execute(statement)
                rows = cursor.fetchall() if cursor.description else None
        return rows

    def load(self, name, rows):
        with self.connection.cursor() as cursor:
            cursor.adbc_ingest(name, rows, "replace")
        # ADBC creates a decimal column with no scale.
        for field in rows.schema:
            if hasattr(field.type, "scale"):
                size = field.type.precision, field.type.scale
                self.run(f"ALTER TABLE {name} ALTER {quoted(field.name)} TYPE numeric{size}")

    @contextmanager
    def holding(self, name, rows):
        """The table has these rows until the block ends."""
        self.load("staged", rows)
        self.run(f"CREATE TABLE kept AS TABLE {name}", f"DELETE FROM {name}", f"INSERT INTO {name} TABLE staged")
        try:
            yield
        finally:
            self.run(f"DELETE FROM {name}", f"INSERT INTO {name} TABLE kept", "DROP TABLE kept")


@contextmanager
def postgres_server():
    initdb = _program("initdb", *sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True))
    needs(initdb and find_spec("adbc_driver_postgresql"), "PostgreSQL and the extra postgres: see .ci/services")
    with _folder("postgres") as (folder, as_owner):
        (folder / "password").write_text(PASSWORD)
        (folder / "password").chmod(0o644)
        # A linguistic collation, as most databases have: under it 'a' sorts before 'B'.
        locale = ["--locale=C", "--locale-provider=icu", "--icu-locale=en", "--encoding=UTF8"]
        create = [initdb, "-D", "data", "-U", "owner", "--pwfile=password", "-A", "scram-sha-256", "-N", *locale]
        subprocess.run([*as_owner, *create], check=True, capture_output=True, cwd=folder)
        port = _free_port()
        command = [Path(initdb).resolve().with_name("postgres"), "-D", "data", "-F", "-h", "127.0.0.1", "-k", ""]
        command += ["-p", str(port), "-c", "timezone=Asia/Jakarta"]
        environment = os.environ | {"LOCPATH": str(folder)}  # A test may put a locale of its own there.
        with _serving([*as_owner, *command], folder, lambda: Postgres(port), signal.SIGQUIT, environment) as server:
            server.locales = folder
            yield server
            server.connection.close()


class MariaDB:
    def __init__(self, port):
        import pymysql

        self.port = port
        self.url = f"mysql+pymysql://owner:{quote(PASSWORD, safe='')}@127.0.0.1:{port}/shop"
        self.connection = pymysql.connect(
            host="127.0.0.1", port=port, user="owner", password=PASSWORD, database="shop", autocommit=True
        )

    def run(self, *statements):
        with self.connection.cursor() as cursor:
            for statement in statements:
                cursor.execute(statement)
            return list(cursor.fetchall())


@contextmanager
def mariadb_server():
    server = _program("mariadbd", "/usr/sbin")
    needs(server and find_spec("pymysql"), "MariaDB and PyMySQL: see .ci/services")
    with _folder("mysql") as (folder, as_owner):
        settings = ["--no-defaults", f"--datadir={folder}/data", "--innodb-log-file-size=8M"]
        create = [_program("mariadb-install-db"), *settings]
        subprocess.run([*as_owner, *create], check=True, capture_output=True, cwd=folder)
        (folder / "init.sql").write_text(
            "CREATE DATABASE shop CHARACTER SET utf8mb4;\n"
            f"GRANT ALL ON *.* TO owner@'127.0.0.1' IDENTIFIED BY '{PASSWORD}';\n"
        )
        (folder / "init.sql").chmod(0o644)
        port = _free_port()
        command = [server, *settings, "--bind-address=127.0.0.1", f"--port={port}", f"--socket={folder}/socket"]
        command += [f"--init-file={folder}/init.sql", "--skip-name-resolve"]
        with _serving([*as_owner, *command], folder, lambda: MariaDB(port)) as database:
            yield database


class Spark:
    name = "Spark"
    catalog = "spark_catalog"
    schema = "default"

    def __init__(self, port, folder):
        socket.create_connection(("127.0.0.1", port)).close()
        with warnings.catch_warnings(action="ignore"):
            from pyspark.sql.connect.session import SparkSession

        self.port = port
        self.folder = folder
        self.url = f"sc://127.0.0.1:{port}"
        self.session = SparkSession(self.url)
        self.session.conf.set("spark.sql.ansi.doubleQuotedIdentifiers", "true")
        self.session.conf.set("spark.sql.variable.substitute", "false")

    def run(self, *statements):
        return [[tuple(row) for row in self.session.sql(statement).collect()] for statement in statements][-1]

    def load(self, name, rows):
        """Spelling out the columns saves the job that would read them from the file."""
        (place := self.folder / name).mkdir()
        pq.write_table(rows, place / "rows.parquet")
        names = {"VARCHAR": "STRING", "TIMESTAMP": "TIMESTAMP_NTZ", "TIMESTAMP WITH TIME ZONE": "TIMESTAMP"}
        with duckdb.connect() as connection:
            types = [names.get(str(kind), str(kind)) for kind in connection.from_arrow(rows).types]
        columns = ", ".join(f"{quoted(column)} {kind}" for column, kind in zip(rows.column_names, types, strict=True))
        self.session.sql(f"CREATE TABLE {name} ({columns}) USING parquet LOCATION '{place}'")

    @contextmanager
    def growing(self, name, rows):
        """The table also has these rows until the block ends. Its files change behind Spark's back."""
        pq.write_table(rows, other := self.folder / name / "other.parquet")
        try:
            yield
        finally:
            other.unlink()

    @contextmanager
    def holding(self, name, rows):
        kept = (self.folder / name / "rows.parquet").rename(self.folder / "kept.parquet")
        try:
            with self.growing(name, rows):
                yield
        finally:
            kept.rename(self.folder / name / "rows.parquet")


@contextmanager
def spark_server(for_small_tables=True):
    """A Spark Connect server with two executors, each a process of its own."""
    package = find_spec("pyspark")
    needs(package and shutil.which("java"), "Java and the extra spark: see .ci/services")
    with _folder() as (folder, _):
        # A home of its own, since executors keep their logs there.
        (home := folder / "spark").mkdir()
        for part in ("bin", "jars"):
            (home / part).symlink_to(Path(package.origin).with_name(part))
        port = _free_port()
        settings = {
            "spark.connect.grpc.binding.address": "127.0.0.1",
            "spark.connect.grpc.binding.port": port,
            "spark.ui.enabled": "false",
            "spark.sql.shuffle.partitions": 4,
            "spark.sql.session.timeZone": "Asia/Jakarta",
            "spark.log.level": "WARN",
            "spark.scheduler.minRegisteredResourcesRatio": 1,
        }
        # On a few rows, compiling a query or the JVM's own code costs more than it saves.
        quick = {"spark.sql.codegen.wholeStage": "false", "spark.sql.adaptive.enabled": "false"}
        quick |= {"spark.sql.codegen.factoryMode": "NO_CODEGEN", "spark.sql.shuffle.partitions": 1}
        settings |= quick if for_small_tables else {}
        command = [home / "bin/spark-submit", "--class", "org.apache.spark.sql.connect.service.SparkConnectServer"]
        command += [
            "--master",
            "local-cluster[2,1,1024]",
            *(f"--conf={key}={value}" for key, value in settings.items()),
        ]
        environment = os.environ | {
            "SPARK_HOME": str(home),
            "SPARK_LOCAL_IP": "127.0.0.1",
            "SPARK_SCALA_VERSION": "2.13",
            "SPARK_LOCAL_DIRS": str(folder),
            "JAVA_TOOL_OPTIONS": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC" if for_small_tables else "",
        }
        command.append("spark-internal")
        with _serving(command, folder, lambda: Spark(port, folder), env=environment) as server:
            try:
                yield server
            finally:
                server.session.stop()  # or PySpark would call the dead server for ten minutes as Python exits
