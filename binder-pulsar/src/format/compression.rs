//! The Java client's codecs: LZ4 and Snappy as raw blocks, zlib, and Zstandard.

use std::io::{self, Read, Write};

use bytes::Bytes;
use pulsar::proto::CompressionType;

use crate::options::Compression;

/// The most that one entry may expand to.
pub(crate) const MAX_EXPANDED_SIZE: usize = 64 * 1024 * 1024;

pub(crate) fn compress(codec: Compression, data: &Bytes) -> io::Result<(CompressionType, Bytes)> {
    Ok(match codec {
        Compression::None => (CompressionType::None, data.clone()),
        Compression::Lz4 => (CompressionType::Lz4, lz4::block::compress(data, None, false)?.into()),
        Compression::Zlib => {
            let mut encoder = flate2::write::ZlibEncoder::new(Vec::new(), flate2::Compression::default());
            encoder.write_all(data)?;
            (CompressionType::Zlib, encoder.finish()?.into())
        }
        Compression::Zstd => (CompressionType::Zstd, zstd::bulk::compress(data, 0)?.into()),
        Compression::Snappy => (CompressionType::Snappy, snap::raw::Encoder::new().compress_vec(data)?.into()),
    })
}

/// Expands to exactly the size that the entry declares, and never allocates more.
pub(super) fn expand(codec: CompressionType, data: &Bytes, size: usize) -> io::Result<Bytes> {
    let fill = |decode: &dyn Fn(&mut [u8]) -> io::Result<usize>| {
        if size > MAX_EXPANDED_SIZE {
            return Err(io::Error::other(format!("it expands to {size} bytes, and the limit is {MAX_EXPANDED_SIZE}")));
        }
        let mut expanded = vec![0; size];
        match decode(&mut expanded)? {
            actual if actual == size => Ok(expanded.into()),
            actual => Err(io::Error::other(format!("it expands to {actual} bytes, not the {size} that it declares"))),
        }
    };
    match codec {
        CompressionType::None => Ok(data.clone()),
        CompressionType::Lz4 => fill(&|into| lz4::block::decompress_to_buffer(data, into.len().try_into().ok(), into)),
        // Java flushes its stream and never finishes it, so the end of the stream must not be asked for.
        CompressionType::Zlib => {
            fill(&|into| flate2::bufread::ZlibDecoder::new(&data[..]).read_exact(into).map(|()| size))
        }
        CompressionType::Zstd => fill(&|into| zstd::bulk::decompress_to_buffer(data, into)),
        CompressionType::Snappy => fill(&|into| Ok(snap::raw::Decoder::new().decompress(data, into)?)),
    }
}

#[cfg(test)]
mod tests {
    use base64::prelude::{BASE64_STANDARD, Engine};

    use super::*;

    const CODECS: [Compression; 4] = [Compression::Lz4, Compression::Zlib, Compression::Zstd, Compression::Snappy];

    #[test]
    fn each_codec_gives_back_what_it_took() {
        for (codec, size) in CODECS.into_iter().flat_map(|codec| [0, 1, 100_000].map(|size| (codec, size))) {
            let data = Bytes::from_iter((0..size).map(|it| (it % 7) as u8));
            let (kind, packed) = compress(codec, &data).unwrap();
            assert_eq!(expand(kind, &packed, size).unwrap(), data, "{codec:?}");
        }
    }

    #[test]
    fn a_size_that_is_wrong_or_past_the_limit_is_refused() {
        for codec in CODECS {
            let (kind, packed) = compress(codec, &vec![0; 1000].into()).unwrap();
            assert!(expand(kind, &packed, 1001).is_err(), "{codec:?}");
            assert!(expand(kind, &packed, MAX_EXPANDED_SIZE + 1).unwrap_err().to_string().contains("limit"));
        }
    }

    #[test]
    fn reads_what_the_java_client_wrote() {
        let written = [
            (CompressionType::Lz4, "P2FiYwMAIVBiY2FiYw=="),
            (CompressionType::Zlib, "eJxKTEpOJBcBAAAA//8="),
            (CompressionType::Zstd, "KLUv/SQ8TQAAGGFiYwEA9nRDOEsgLw=="),
            (CompressionType::Snappy, "PAhhYmPiAwA="),
        ];
        for (codec, packed) in written {
            let packed = BASE64_STANDARD.decode(packed).unwrap().into();
            assert_eq!(expand(codec, &packed, 60).unwrap(), "abc".repeat(20), "{codec:?}");
        }
    }
}
