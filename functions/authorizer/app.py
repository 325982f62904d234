"""Resolves a bearer credential to a tenant and a role."""

from turnlog.aws.authorizer import create_authorizer_handler

handler = create_authorizer_handler()
