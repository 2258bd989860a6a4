"""The sysident command."""
