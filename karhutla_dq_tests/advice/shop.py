"""A shop's orders as a CSV file, clean or with one fault of each kind."""

from random import Random


def orders_csv(rows=600, seed=0, faults=False):
    random, lines = Random(seed), ["order_id,placed,status,amount,sku,contact,nik,note"]
    for index in range(rows):
        status = random.choice(["new", "paid", "paid", "shipped", "shipped", "shipped"] + ["unpaid"] * (index % 3 == 0))
        cells = [index + 1, f"2026-03-{1 + index % 28:02}", status, round(random.uniform(5, 90), 2)]
        cells += [f"SKU-{random.randrange(10**4):04}", f"buyer{index % 40}@example.org", 3201000000000000 + index % 50]
        cells += [random.choice(["", f"call {random.random()}", "leave at the door " * random.randint(1, 90)])]
        if faults and index in (10, 20, 30, 40):
            position, value = {10: (2, "shiped"), 20: (3, -12.5), 30: (3, 125000), 40: (4, "sku 12")}[index]
            cells[position] = value
        lines.append(",".join(map(str, cells)))
    return "\n".join(lines) + "\n"
