from laboratory import document, lab, lis  # noqa: F401
from servers import client, private_home, server  # noqa: F401
