//! Taking fetched records from librdkafka many at a time. Its Rust binding gives one a call, which reads the clock
//! three times and so costs more than parsing a small event does.
#![allow(unsafe_code)]

use std::ffi::CString;
use std::marker::PhantomData;
use std::ptr::{NonNull, null_mut};

use anyhow::{Context, Result};
use rdkafka::bindings as sys;
use rdkafka::consumer::Consumer;
use rdkafka::error::KafkaError;
use rdkafka::types::RDKafkaRespErr;

use super::{KafkaConsumer, KafkaRecord};

const MAX_RECORDS: usize = 256;

/// A handle that keeps one of a client's queues alive, and must go before the client does.
struct Queue<'c>(NonNull<sys::rd_kafka_queue_t>, PhantomData<&'c ()>);

impl Drop for Queue<'_> {
    fn drop(&mut self) {
        // SAFETY: the handle is ours alone, and its client is still borrowed.
        unsafe { sys::rd_kafka_queue_destroy(self.0.as_ptr()) }
    }
}

/// A record or an error that librdkafka has handed over.
pub(super) struct RawMessage<'c>(NonNull<sys::rd_kafka_message_t>, PhantomData<&'c ()>);

impl Drop for RawMessage<'_> {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: the message is ours alone, nothing borrows from it any more, and its client is still borrowed.
        unsafe { sys::rd_kafka_message_destroy(self.0.as_ptr()) }
    }
}

impl RawMessage<'_> {
    /// Leaves out the record's headers.
    #[inline]
    pub fn read(&self) -> Result<KafkaRecord<'_>, KafkaError> {
        // SAFETY: the message is valid and unchanged until it is destroyed.
        let message = unsafe { self.0.as_ref() };
        if message.err != RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR {
            return Err(KafkaError::MessageConsumption(message.err.into()));
        }
        let bytes = |start: *mut std::ffi::c_void, len: usize| {
            // SAFETY: a key or a value that is not null has that many bytes, for as long as its message lives.
            (!start.is_null()).then(|| unsafe { std::slice::from_raw_parts(start.cast::<u8>(), len) })
        };
        // SAFETY: it only reads the message, and takes null if the kind of time is not wanted.
        let millis = unsafe { sys::rd_kafka_message_timestamp(message, null_mut()) };
        Ok(KafkaRecord {
            partition: message.partition,
            offset: message.offset,
            millis: (millis != -1).then_some(millis),
            key: bytes(message.key, message.key_len),
            value: bytes(message.payload, message.len),
            schema: None,
        })
    }
}

/// Receives some partitions' records instead of the consumer's `poll`, which must still be called for all else.
pub(super) struct FetchQueue<'c> {
    all: Queue<'c>,
    partitions: Vec<Queue<'c>>,
}

impl<'c> FetchQueue<'c> {
    /// The partitions must not be assigned yet, or their first records would be left behind in the other queue.
    pub fn new(consumer: &'c KafkaConsumer, topic: &str, partitions: &[i32]) -> Result<Self> {
        let client = consumer.client().native_ptr();
        let topic = CString::new(topic)?;
        let own =
            |queue| anyhow::Ok(Queue(NonNull::new(queue).context("there is no such queue")?, PhantomData));
        // SAFETY: the client is borrowed.
        let all = own(unsafe { sys::rd_kafka_queue_new(client) })?;
        let of = |&partition: &i32| {
            // SAFETY: the client is borrowed, and the name is only read during the call.
            own(unsafe { sys::rd_kafka_queue_get_partition(client, topic.as_ptr(), partition) })
        };
        let fetch_queue = Self { all, partitions: partitions.iter().map(of).collect::<Result<_>>()? };
        fetch_queue.attach();
        Ok(fetch_queue)
    }

    /// Must follow each assignment, since librdkafka detaches a partition that is taken away. Records wait till then.
    pub fn attach(&self) {
        for partition in &self.partitions {
            // SAFETY: both handles are valid, and the first queue takes a reference of its own to the second.
            unsafe { sys::rd_kafka_queue_forward(partition.0.as_ptr(), self.all.0.as_ptr()) };
        }
    }

    /// Adds what is there without waiting. The consumer's position is then past all of it.
    #[inline]
    pub fn take(&self, into: &mut Vec<RawMessage<'c>>) {
        let mut messages = [null_mut(); MAX_RECORDS];
        // SAFETY: the handle is valid, and the array has room for that many.
        let len = unsafe {
            sys::rd_kafka_consume_batch_queue(self.all.0.as_ptr(), 0, messages.as_mut_ptr(), MAX_RECORDS)
        };
        let filled = messages[..len.try_into().unwrap_or(0)].iter().copied().filter_map(NonNull::new);
        into.extend(filled.map(|message| RawMessage(message, PhantomData)));
    }
}
