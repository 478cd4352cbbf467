"""A TLS key for one cluster. Its certificate is its own authority, so only its holders connect."""

from datetime import UTC, datetime, timedelta

from distributed import Security

ROLES = ("scheduler", "worker", "client")
LONGEST_DAYS = 3650


def new_key(days: int) -> tuple[str, str]:
    """Return a private key and its certificate, as PEM."""
    from cryptography import x509  # a worker inside the process needs no key
    from cryptography.hazmat.primitives import hashes, serialization
    from cryptography.hazmat.primitives.asymmetric import ec

    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "hnn-dist")])
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number())
        .not_valid_before(now - timedelta(days=1))  # another host's clock may be behind
        .not_valid_after(now + timedelta(days=days))
        .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
        .sign(key, hashes.SHA256())
    )
    pem, plain = serialization.Encoding.PEM, serialization.NoEncryption()
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, plain)
    return private.decode(), certificate.public_bytes(pem).decode()


def job_security() -> Security:
    """Return credentials that last as long as the job. Nannies pass them on through a pipe."""
    key, certificate = new_key(LONGEST_DAYS)
    keys = {f"tls_{role}_key": key for role in ROLES}
    certificates = {f"tls_{role}_cert": certificate for role in ROLES}
    return Security(require_encryption=True, tls_ca_file=certificate, **keys, **certificates)
