"""The leader's word on the policy: an event for each fault in it, and a copy of the last good one."""

from sublet.capacity.book import Book
from sublet.cluster.api import Api
from sublet.cluster.config_maps import LAST_GOOD_POLICY, write_config_map
from sublet.cluster.events import Events, Subject
from sublet.model.reasons import Reason

_NODES_NAMED = 20  # the rest show in their breakdowns


class PolicyFault(Reason):
    INVALID = "InvalidColocationPolicy"


async def review_policy(book: Book, api: Api, events: Events) -> None:
    inputs = book.inputs
    sections = inputs.colocation, inputs.thresholds
    for given in inputs.policy.values():
        if problems := "; ".join(section.problem for section in sections if section.problem):
            subject = Subject("ConfigMap", given.metadata.name, given.metadata.namespace, given.metadata.uid)
            events.record(subject, PolicyFault.INVALID, problems, warning=True)
    for node in sorted(book.problems)[:_NODES_NAMED]:
        message = f"{book.problems[node]} (this setting is passed over)"
        events.record(Subject.node(node), PolicyFault.INVALID, message, warning=True)
    good = {section.section.key: section.good_text for section in sections}
    if any(copy.data != good for copy in inputs.last_good_policy.values()):
        await write_config_map(api, LAST_GOOD_POLICY, good)
