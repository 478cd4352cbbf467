"""Let a command join a cluster that a test has started, which has a key of its own."""

from pathlib import Path


def key_file(client):
    """Write the key and its certificate in the cluster's private folder."""
    path = Path(client.cluster.scheduler.local_directory, "client.pem")
    path.write_text(client.security.tls_client_cert + client.security.tls_client_key)
    return path


def flags_to_join(client):
    key = key_file(client)
    return ["--scheduler", client.scheduler.address, "--tls-ca-file", key, "--tls-cert", key]
