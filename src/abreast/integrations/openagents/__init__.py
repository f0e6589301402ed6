"""The OpenAgents service, as a plug-in: models, credentials, a ledger and a publisher."""
