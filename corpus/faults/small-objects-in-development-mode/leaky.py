scores = []
for step in range(100):
    scores.extend(n / 7 for n in range(5000))
