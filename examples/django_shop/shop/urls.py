"""The shop's two endpoints."""

from billing import views
from django.urls import path

urlpatterns = [
    path("orders/paid", views.order_paid),
    path("orders/<int:order_id>/refund", views.refund),
]
