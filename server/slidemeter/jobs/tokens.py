"""Named, revocable tokens. Only their hashes are stored."""

import hashlib
import re
import secrets
import time
from pathlib import Path
from typing import NamedTuple

from slidemeter.errors import UsageError
from slidemeter.files import replace_file
from slidemeter.jobs.database import Database

SCANNER = "scanner"
ADMIN = "admin"
# Reads the regions of a blinded study, and has no other call.
READER = "reader"
FIRST_TOKEN_FILE = "token"
FIRST_TOKEN_NAME = "first"
_DEVICE = "device"


class Token(NamedTuple):
    id: int
    name: str
    role: str
    created: float
    revoked: float | None


_COLUMNS = ", ".join(Token._fields)


class Tokens:
    def __init__(self, database: Database) -> None:
        self._database = database

    def make_first(self, folder: Path) -> None:
        """Give a new data folder its admin's token. The file is on disk before it is valid."""
        if not any(token.name == FIRST_TOKEN_NAME for token in self.listed()):
            secret = _new_secret()
            replace_file(folder / FIRST_TOKEN_FILE, f"{secret}\n".encode(), mode=0o600)
            self._store(FIRST_TOKEN_NAME, ADMIN, secret)

    def add(self, name: str, role: str) -> str:
        """Make a token and return its secret, which cannot be had again."""
        if not re.fullmatch(r"\w[\w.@ -]{0,63}", name) or name == FIRST_TOKEN_NAME:
            raise UsageError(
                f"a name is up to 64 letters, digits and '.@- ', but not '{FIRST_TOKEN_NAME}'"
            )
        # A name keeps its studies and its jobs, so a reader's would get both.
        for earlier in (token.role for token in self.listed() if token.name == name):
            if earlier != role and READER in (earlier, role):
                cause = "a name is a blinded reader's always or never"
                raise UsageError(f"{name!r} has had the role {earlier}, and {cause}")
        self._store(name, role, secret := _new_secret())
        return secret

    def revoke(self, name: str) -> None:
        if not self._database.change(
            "UPDATE tokens SET revoked = ? WHERE name = ? AND revoked IS NULL",
            [time.time(), name],
        ):
            raise UsageError(f"no token in use is named {name!r}")

    def listed(self) -> list[Token]:
        rows = self._database.read(f"SELECT {_COLUMNS} FROM tokens WHERE role != ?", [_DEVICE])
        return [Token(*row) for row in rows]

    def of_device(self, ae_title: str) -> int:
        """The id that owns a DICOM caller's jobs. It has no secret, so nobody can sign in as it."""
        name = f"dicom:{ae_title}"
        self._database.change(
            "INSERT OR IGNORE INTO tokens (name, role, sha256, created, revoked) "
            "VALUES (:name, :role, :name, :now, :now)",
            {"name": name, "role": _DEVICE, "now": time.time()},
        )
        ((token_id,),) = self._database.read("SELECT id FROM tokens WHERE name = ?", [name])
        return int(token_id)

    def bearer(self, authorization: str) -> Token | None:
        """The token in use that an `authorization` header holds."""
        scheme, _, secret = authorization.partition(" ")
        rows = self._database.read(
            f"SELECT {_COLUMNS} FROM tokens WHERE sha256 = ? AND revoked IS NULL",
            [_hashed(secret.strip())],
        )
        return Token(*rows[0]) if rows and scheme.lower() == "bearer" else None

    def _store(self, name: str, role: str, secret: str) -> None:
        """Add a token, or renew a revoked one of that name, which then keeps its jobs."""
        if not self._database.change(
            "INSERT INTO tokens (name, role, sha256, created) VALUES (:name, :role, :sha256, :now) "
            "ON CONFLICT (name) DO UPDATE SET role = :role, sha256 = :sha256, created = :now, "
            "revoked = NULL WHERE revoked IS NOT NULL",
            {"name": name, "role": role, "sha256": _hashed(secret), "now": time.time()},
        ):
            raise UsageError(f"a token named {name!r} is in use; revoke it first")


def _new_secret() -> str:
    return f"slm_{secrets.token_urlsafe(32)}"


def _hashed(secret: str) -> str:
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()
