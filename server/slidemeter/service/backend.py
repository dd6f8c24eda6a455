"""The parts of a running server that every way in works with."""

from typing import NamedTuple

from slidemeter.jobs.database import Database
from slidemeter.jobs.dispatcher import Dispatcher
from slidemeter.jobs.intake import Intake
from slidemeter.jobs.metrics import Metrics
from slidemeter.jobs.store import Store
from slidemeter.jobs.tokens import Tokens
from slidemeter.service.result_files import ResultFiles


class Backend(NamedTuple):
    database: Database
    tokens: Tokens
    store: Store
    intake: Intake
    dispatcher: Dispatcher
    metrics: Metrics
    result_files: ResultFiles
