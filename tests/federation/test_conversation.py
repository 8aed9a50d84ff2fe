from fairdrift.federation.conversation import ask, converse, together


def test_conversations_share_messages_and_hear_only_their_own_replies():
    def chat(*turns):
        heard = []
        for turn in turns:
            heard.append((yield from ask(turn)))
        return heard

    sent = []

    def doubling(message):
        sent.append(message)
        return {name: [2 * r for r in own] for name, own in message.items() if name != "silent"}

    both = together(chat({"a": 1, "silent": 2}, {"b": 3}), chat({"a": 4, "b": 5}), chat())
    assert converse(both, doubling) == [[{"a": 2}, {"b": 6}], [{"a": 8, "b": 10}], []]
    assert sent == [{"a": [1, 4], "silent": [2], "b": [5]}, {"b": [3]}]
