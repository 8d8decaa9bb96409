//! The RabbitMQ binder of multibinder.
