from support.servers import client, private_home, server  # noqa: F401
