"""The labels that the file names of ISCX-VPN-2016 and ISCX-Tor stand for."""

import re

ISCX_COLUMNS = ("label", "category", "tunnel")

# The first pattern that is found gives the application, and its category if it has only one.
APPLICATIONS = (
    ("voipbuster", "voipbuster", "voip"),
    ("gmail", "gmail", "chat"),
    ("mail|imap|^pop|thunderbird", "email", "email"),
    ("aim", "aim", "chat"),
    ("icq", "icq", "chat"),
    ("facebook", "facebook", None),
    ("hangout", "hangouts", None),
    ("skype", "skype", None),
    ("torrent|p2p", "torrent", "p2p"),
    ("sftp", "sftp", "file_transfer"),
    ("ftps", "ftps", "file_transfer"),
    ("ftp", "ftp", "file_transfer"),
    ("scp", "scp", "file_transfer"),
    ("netflix", "netflix", "streaming"),
    ("spotify", "spotify", "streaming"),
    ("vimeo", "vimeo", "streaming"),
    ("youtube", "youtube", "streaming"),
    ("google", "google", "browsing"),
    ("twitter", "twitter", "browsing"),
    ("browsing|^ssl", "browsing", "browsing"),
)
CATEGORIES = (("chat", "chat"), ("audio|voice|video", "voip"), ("file|transfer", "file_transfer"))
TOR_NAME = re.compile(r"^tor(?!rent)|_tor_|gate")


def iscx_labels(stem: str, folder: str) -> tuple[str | None, ...]:
    """Return the application, the traffic category, and 'vpn', 'tor' or 'none'."""
    name = stem.lower()
    is_tor = folder.lower() == "tor" or TOR_NAME.search(name)
    tunnel = "vpn" if name.startswith("vpn") else "tor" if is_tor else "none"
    for pattern, application, category in APPLICATIONS:
        if re.search(pattern, name):
            named = (kind for words, kind in CATEGORIES if re.search(words, name))
            return application, category or next(named, "browsing"), tunnel
    return None, None, None
