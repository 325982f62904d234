"""A stack deployed on the emulator."""

from dataclasses import dataclass
from typing import Any

import httpx

from scripts.emulator import Emulator
from tests.support.client import ApiClient
from tests.support.receiver import MockReceiver
from turnlog.services.auth import api_keys
from turnlog.services.common.context import Context, Deployment
from turnlog.services.common.roles import create_system_caller


@dataclass
class DeployedStack:
    emulator: Emulator
    url: str
    http: httpx.Client
    deployment: Deployment
    model: MockReceiver  # receives the emulator's Bedrock calls

    def create_client(self, role: Any, tenant: str) -> ApiClient:
        context = Context(self.deployment, create_system_caller(tenant, "test"))
        return ApiClient(self.http, api_keys.create_key(context, role).key)
