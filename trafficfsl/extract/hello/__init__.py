"""The server name, ALPN and JA4 of TLS and QUIC ClientHellos."""
