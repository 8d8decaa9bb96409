package bench;

import com.rabbitmq.client.Channel;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.util.concurrent.Semaphore;
import java.util.function.Consumer;
import org.springframework.amqp.rabbit.connection.CorrelationData;
import org.springframework.amqp.rabbit.listener.MessageListenerContainer;
import org.springframework.amqp.rabbit.listener.SimpleMessageListenerContainer;
import org.springframework.amqp.support.AmqpHeaders;
import org.springframework.cloud.stream.config.ListenerContainerCustomizer;
import org.springframework.cloud.stream.messaging.DirectWithAttributesChannel;
import org.springframework.context.annotation.Bean;
import org.springframework.context.annotation.Configuration;
import org.springframework.integration.channel.DirectChannel;
import org.springframework.kafka.listener.AbstractMessageListenerContainer;
import org.springframework.kafka.listener.ContainerProperties.AckMode;
import org.springframework.kafka.support.Acknowledgment;
import org.springframework.kafka.support.KafkaHeaders;
import org.springframework.messaging.Message;
import org.springframework.messaging.MessageChannel;
import org.springframework.messaging.support.MessageBuilder;

/** The functions and the output of the current job. Sends are pipelined, with a callback for each confirmation. */
@Configuration(proxyBeanMethods = false)
class Handlers {
  private static final String ON_CONFIRMED = "onConfirmed";

  volatile Job job;
  volatile Meter meter;
  volatile Semaphore window;
  volatile DirectWithAttributesChannel output;
  volatile boolean isContainerTuned;

  @Bean
  Consumer<Message<byte[]>> receive() {
    return message -> meter.handle(message.getPayload());
  }

  /** A function's own output is not confirmed before its input is acknowledged, so this one acknowledges by hand. */
  @Bean
  Consumer<Message<byte[]>> process() {
    return message -> {
      if (!meter.stopped) {
        meter.handle(message.getPayload());
        send(message.getPayload(), () -> acknowledge(message));
      }
    };
  }

  @Bean
  MessageChannel kafkaConfirmations() {
    var channel = new DirectChannel();
    channel.subscribe(sent -> sent.getHeaders().get(ON_CONFIRMED, Runnable.class).run());
    return channel;
  }

  @Bean
  ListenerContainerCustomizer<AbstractMessageListenerContainer<?, ?>> kafkaContainers() {
    return (container, destination, group) -> {
      var properties = container.getContainerProperties();
      boolean isProcessor = properties.getAckMode() == AckMode.MANUAL;
      // Confirmations come out of order, and offsets must not pass an unconfirmed message.
      properties.setAsyncAcks(isProcessor);
      properties.setPollTimeout(isProcessor ? 5 : 100);
      // No contender waits for its commits.
      properties.setSyncCommits(false);
      isContainerTuned = true;
    };
  }

  @Bean
  ListenerContainerCustomizer<MessageListenerContainer> rabbitContainers() {
    return (container, destination, group) -> {
      ((SimpleMessageListenerContainer) container).setReceiveTimeout(50);
      isContainerTuned = true;
    };
  }

  void send(byte[] payload, Runnable onConfirmed) {
    Semaphore free = window;
    free.acquireUninterruptibly();
    Runnable confirmed = () -> {
      onConfirmed.run();
      free.release();
    };
    var message = MessageBuilder.withPayload(payload);
    if (job.onKafka()) {
      message.setHeader(ON_CONFIRMED, confirmed);
    } else {
      var correlation = new CorrelationData();
      correlation.getFuture().thenAccept(confirm -> {
        if (confirm.ack()) {
          confirmed.run();
        }
      });
      message.setHeader(AmqpHeaders.PUBLISH_CONFIRM_CORRELATION, correlation);
    }
    output.send(message.build());
  }

  private void acknowledge(Message<?> message) {
    var headers = message.getHeaders();
    if (job.onKafka()) {
      headers.get(KafkaHeaders.ACKNOWLEDGMENT, Acknowledgment.class).acknowledge();
      return;
    }
    try {
      headers.get(AmqpHeaders.CHANNEL, Channel.class).basicAck(headers.get(AmqpHeaders.DELIVERY_TAG, Long.class), false);
    } catch (IOException error) {
      throw new UncheckedIOException(error);
    }
  }
}
