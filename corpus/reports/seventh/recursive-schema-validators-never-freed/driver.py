"""Check generated tool calls against the schema that came with each request."""

import random

import jsonschema_rs

REQUESTS, CANDIDATES = 1300, 120


def tool_schema(rng):
    columns = [f"col_{rng.randrange(10**6)}" for _ in range(40)]
    properties = {name: {"type": "number", "minimum": 0, "maximum": rng.randint(50, 100)} for name in columns}
    properties["any_of"] = {"type": "array", "items": {"$ref": "#/$defs/filter"}}
    schema = {
        "type": "object",
        "properties": {"where": {"$ref": "#/$defs/filter"}, "limit": {"type": "integer"}},
        "required": ["where"],
        "$defs": {"filter": {"type": "object", "properties": properties, "additionalProperties": False}},
    }
    return schema, columns


def generate_filter(columns, rng, depth=2):
    node = {name: rng.randint(0, 60) for name in rng.sample(columns, 3)}
    if depth and rng.random() < 0.6:
        node["any_of"] = [generate_filter(columns, rng, depth - 1) for _ in range(2)]
    return node


def score_request(rng):
    schema, columns = tool_schema(rng)
    validator = jsonschema_rs.validator_for(schema)
    calls = [{"where": generate_filter(columns, rng), "limit": 10} for _ in range(CANDIDATES)]
    return sum(validator.is_valid(call) for call in calls)


def main():
    rng = random.Random(5)
    valid = 0
    for _request in range(REQUESTS):
        valid += score_request(rng)
    print(f"valid calls: {valid / (REQUESTS * CANDIDATES):.1%}")


if __name__ == "__main__":
    main()
