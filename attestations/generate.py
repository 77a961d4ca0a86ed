"""Write the JSON Schemas in this folder from the models: python attestations/generate.py"""

from pathlib import Path
from typing import Any, get_args

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

from samerun.core.formats.attestation import Envelope, ReleasePredicate, SignerClaim
from samerun.core.formats.document import Model, canonical
from samerun.core.formats.image import ImageListing
from samerun.core.formats.locks import ImageLock, SnapshotLock
from samerun.core.formats.manifest import LocalSource, Manifest
from samerun.core.formats.recording import Exchange
from samerun.core.formats.verdict import BuildRecord, RunRecord, Verdict
from samerun.core.plan.model import Plan
from samerun.core.plan.values import _listed
from samerun.core.rules import HarnessInterface

MODELS: dict[str, type[Model]] = {
    "plan": Plan,
    "image-lock": ImageLock,
    "snapshot-lock": SnapshotLock,
    "manifest": Manifest,
    "local-source": LocalSource,
    "image-listing": ImageListing,
    "build-record": BuildRecord,
    "verdict": Verdict,
    "run-record": RunRecord,
    "exchange": Exchange,
    "envelope": Envelope,
    "harness-interface": HarnessInterface,
    "release": ReleasePredicate,
    "signer": SignerClaim,
}


class _AsWritten(GenerateJsonSchema):
    """samerun never writes null, and a plan may give one value in place of a list."""

    def nullable_schema(self, schema: core_schema.NullableSchema) -> JsonSchemaValue:
        return self.generate_inner(schema["schema"])

    def default_schema(self, schema: core_schema.WithDefaultSchema) -> JsonSchemaValue:
        described = super().default_schema(schema)
        return {key: value for key, value in described.items() if value is not None}

    def function_before_schema(
        self, schema: core_schema.BeforeValidatorFunctionSchema
    ) -> JsonSchemaValue:
        described = super().function_before_schema(schema)
        if schema["function"]["function"] is _listed:
            return {"anyOf": [described, described["items"]]}
        return described

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def _format(model: type[Model]) -> int:
    """The newest format of a type. An envelope's is DSSE's, version 1."""
    field = model.model_fields.get("format")
    return max(get_args(field.annotation)) if field else 1


def schemas() -> dict[str, bytes]:
    return {
        f"{name}.schema.json": canonical(
            model.model_json_schema(schema_generator=_AsWritten)
            | {
                "$schema": _AsWritten.schema_dialect,
                "$id": f"urn:samerun:schema:{name}:{_format(model)}",
            }
        )
        for name, model in MODELS.items()
    }


if __name__ == "__main__":
    for file, content in schemas().items():
        Path(__file__).with_name(file).write_bytes(content)
