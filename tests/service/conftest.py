from support.laboratory import document, lab, lis  # noqa: F401
from support.servers import client, private_home, server  # noqa: F401
