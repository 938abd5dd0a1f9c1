"""The credentials with which a model is called, whoever they belong to."""

from typing import Annotated, Self

from pydantic import Field, StringConstraints, model_validator
from pydantic.dataclasses import dataclass

from latchwork.gateway.model import Location, Project, Url

# A secret goes into a header, so it must be printable ASCII.
Secret = Annotated[str, StringConstraints(strip_whitespace=True, pattern=r"^[ -~]+$")]


@dataclass(frozen=True, config={"extra": "forbid", "hide_input_in_errors": True})
class ModelCredentials:
    """A tenant's own account at one provider, as the `model_credentials` hook returns it.

    Give at most one of `api_key`, `token` and the AWS keys. With none of them and no `endpoint`,
    the installation's credentials are used.

    Attributes:
        provider: The provider, as a spec names it. Nothing here is sent to any other.
        api_key: A key for the provider's API.
        token: A bearer token, such as an Entra token or a Google access token.
        aws_access_key_id: For `bedrock`, the id of the key that signs requests.
        aws_secret_access_key: That key's secret.
        aws_session_token: The session token, if the key is temporary.
        endpoint: The base URL, in place of the model's own. It never gets the installation's
            credentials.
        location: For `bedrock` and `vertex`, the cloud's location, in place of the model's own.
        project: For `vertex`, the Google Cloud project.
        region: The region that the calls stay in. With `endpoint` or `location`, it says which
            region that is in. Otherwise it picks one of the model's `regions`.
        models: The models that this applies to, as a pattern for their names such as "gpt-*".

    Raises:
        ValueError: A field is malformed, or they do not go together.
    """

    provider: str
    api_key: Secret | None = Field(default=None, repr=False, kw_only=True)
    token: Secret | None = Field(default=None, repr=False, kw_only=True)
    aws_access_key_id: Secret | None = Field(default=None, repr=False, kw_only=True)
    aws_secret_access_key: Secret | None = Field(default=None, repr=False, kw_only=True)
    aws_session_token: Secret | None = Field(default=None, repr=False, kw_only=True)
    endpoint: Url | None = Field(default=None, repr=False, kw_only=True)
    location: Location | None = Field(default=None, kw_only=True)
    project: Project | None = Field(default=None, repr=False, kw_only=True)
    region: str | None = Field(default=None, kw_only=True)
    models: str = Field(default="*", kw_only=True)

    @model_validator(mode="after")
    def _has_one_whole_secret(self) -> Self:
        aws = (self.aws_access_key_id, self.aws_secret_access_key)
        if (any(aws) or self.aws_session_token) and not (all(aws) and self.provider == "bedrock"):
            raise ValueError("AWS keys are for bedrock, and need both their id and their secret")
        if sum(map(bool, (self.api_key, self.token, self.aws_access_key_id))) > 1:
            raise ValueError("give only one of api_key, token and the AWS keys")
        return self

    @property
    def sent_secret(self) -> str | None:
        """The secret that goes out with a request, and that a server could therefore echo."""
        return self.api_key or self.token or self.aws_session_token or self.aws_access_key_id
