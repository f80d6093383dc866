"""Django's ORM. Outside a transaction, iterator() reads through a cursor WITH HOLD."""

import django
from django.conf import settings
from django.db import connection, models, transaction

from report import NAME, WRITE, check, libpq_login, refused, same

options = libpq_login()
del options["dbname"]
settings.configure(DATABASES={"default": {"ENGINE": "django.db.backends.postgresql", "NAME": NAME, "OPTIONS": options}}, USE_TZ=True)
django.setup()


class Customer(models.Model):
    name = models.TextField()

    class Meta:
        app_label = "shop"
        db_table = "customers"


class Reading(models.Model):
    label = models.TextField()

    class Meta:
        app_label = "shop"
        db_table = "readings"


def labels(up_to: int) -> list[str]:
    return [reading.label for reading in Reading.objects.filter(id__lte=up_to).order_by("id").iterator(chunk_size=70)]


same("iterator", lambda: labels(300))


@check
def queries_while_iterating() -> object:
    return [(customer.name, labels(customer.id)) for customer in Customer.objects.order_by("id").iterator(chunk_size=3)]


@check
def iterator_in_a_transaction() -> object:
    with transaction.atomic():
        return labels(100)


refused("write: raw", lambda: connection.cursor().execute(WRITE), Customer.objects.count)
refused("rows: iterator", lambda: labels(900), Customer.objects.count)
connection.close()
