"""Creates the TLS context for outgoing connections from the certificate variables."""

import ssl
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from talaria.core.i18n import lazy_gettext

# The bundles of other programs. They add to the trusted certificates, and a stale path is not an error for Talaria.
_ADDITIONAL_BUNDLE_NAMES = ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "NODE_EXTRA_CA_CERTS")


class CertificateFileError(OSError):
    """A configured certificate file is missing or invalid."""


def create_ssl_context(environ: Mapping[str, str], ca_file: str = "") -> ssl.SSLContext:
    """Return a context that trusts SSL_CERT_FILE and SSL_CERT_DIR, or else the system's roots, and also `ca_file`."""
    cert_file = environ.get("SSL_CERT_FILE") or None
    cert_directory = environ.get("SSL_CERT_DIR") or None
    path = cert_file or cert_directory
    try:
        if path:
            context = ssl.create_default_context(cafile=cert_file, capath=cert_directory)
        else:
            context = _create_system_context()
        if path := ca_file:
            context.load_verify_locations(Path(ca_file).expanduser())
    except OSError as error:
        raise CertificateFileError(lazy_gettext(t"Cannot load certificates from {path}: {error.strerror}.")) from None
    for bundle in {environ.get(name) for name in _ADDITIONAL_BUNDLE_NAMES} - {None, "", cert_file}:
        with suppress(OSError):
            context.load_verify_locations(bundle)
    return context


def _create_system_context() -> ssl.SSLContext:
    paths = ssl.get_default_verify_paths()
    if sys.platform == "linux" and Path(paths.openssl_cafile).is_file():
        return ssl.create_default_context(cafile=paths.openssl_cafile, capath=paths.openssl_capath)
    import httpx2

    return httpx2.create_ssl_context(trust_env=False)  # knows the other locations, but imports httpx2's own transport
