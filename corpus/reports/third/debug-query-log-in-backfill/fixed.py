import json
import random

import django
from django.conf import settings
from django.db import connection, models

settings.configure(
    DEBUG=False,
    DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}},
)
django.setup()

PRODUCTS, BATCH, ROUNDS, DIM = 64, 16, 350, 256


class Product(models.Model):
    title = models.TextField()
    embedding = models.TextField(default="[]")

    class Meta:
        app_label = "catalog"


def embed(title, rng):
    return [round(rng.gauss(len(title) / 100, 1), 6) for _ in range(DIM)]


def refresh(ids, rng):
    products = list(Product.objects.filter(pk__in=ids))
    for product in products:
        product.embedding = json.dumps(embed(product.title, rng))
    Product.objects.bulk_update(products, ["embedding"])


def main():
    rng = random.Random(0)
    with connection.schema_editor() as editor:
        editor.create_model(Product)
    Product.objects.bulk_create(Product(title=f"product {number}") for number in range(PRODUCTS))
    for _ in range(ROUNDS):
        refresh(rng.sample(range(1, PRODUCTS + 1), BATCH), rng)
    print(Product.objects.exclude(embedding="[]").count(), "products embedded")


if __name__ == "__main__":
    main()
