"""Finds the requests that rewrote their conversation instead of extending it.

Requests carry no conversation id, and many conversations can share one mock, so a request's
predecessor is taken to be the longest earlier request that it starts with. Each answer can be
carried on once: a request that goes back to one which was already carried on has dropped or
altered what came after it.
"""

from collections import Counter, defaultdict


def find_breaks(requests):
    answers, carried_on = Counter(), Counter()
    sent = set()
    landmarks = defaultdict(set)
    breaks = []
    for request in requests:
        *earlier, whole = request.prefixes()
        known = landmarks[request.api, request.model]
        opening = request.messages[0].text
        previous = next((prefix for prefix in reversed(earlier) if prefix in sent), None)
        if whole in sent:  # A retry, or another conversation that has gone the same way so far.
            broke = False
        elif previous:
            carried_on[previous] += 1
            broke = carried_on[previous] > max(answers[previous], 1)
        else:  # New to this model, unless it opens like an earlier one or quotes the mock's calls.
            call_ids = {call[0] for message in request.messages for call in message.calls}
            broke = opening in known or not known.isdisjoint(call_ids)
        if broke and request.turn > 0:
            breaks.append(request)
        sent.add(whole)
        answers[whole] += request.answered
        known.update([opening, *request.issued_ids])
    return breaks
