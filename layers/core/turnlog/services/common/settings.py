"""Deployment settings, read from `TURNLOG_*` environment variables."""

from pydantic import Field, SecretStr
from pydantic_settings import BaseSettings, SettingsConfigDict


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="TURNLOG_", env_ignore_empty=True)

    retention_days: float = Field(30, gt=0, le=36_500)
    allowed_private_hosts: str = ""

    llm_model: str | None = None
    llm_base_url: str | None = None
    llm_api_key: SecretStr | None = None
    llm_prompt_tokens: int = Field(12_000, ge=500)
    llm_answer_tokens: int = Field(16_000, ge=100)
    llm_timeout_seconds: float = Field(60, gt=0)
    llm_daily_explanations: int = Field(200, ge=0)

    push_quiet_seconds: float = Field(60, ge=0)
    # DynamoDB partitions per agent's conversation index. Each supports 500 turns/s.
    conversation_shards: int = Field(8, ge=8, le=128)

    # The AWS account's Lambda concurrency quota. None on a local server.
    lambda_concurrency: int | None = Field(None, ge=10)

    oidc_issuer: str | None = None
    oidc_client_id: str | None = None
    oidc_tenant_claim: str = "custom:tenant"
    oidc_role_claim: str = "custom:role"

    @property
    def has_low_concurrency(self) -> bool:
        return self.lambda_concurrency is not None and self.lambda_concurrency < 100
