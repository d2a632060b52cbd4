//! Finds the one file in a `multipart/form-data` upload, and streams it without the form around it.

use std::{
    future::ready,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
};

use bytes::Bytes;
use futures_util::{
    FutureExt, StreamExt,
    stream::{self, BoxStream},
};
use multer::{Field, Multipart};
use tokio::task::yield_now;

use crate::{
    files::FileContent,
    model::{Error, Result},
};

/// Limits the parts of a form that are not file content (headers and other fields), because the parser buffers them.
const OTHER_BYTES_MAX: usize = 256 << 10;

pub struct FormFile<'a> {
    pub name: Option<String>,
    pub content_type: Option<String>,
    pub content: BoxStream<'a, Result<Bytes>>,
}

pub fn is_form(content_type: &str) -> bool {
    content_type.split(';').next().unwrap_or_default().trim().eq_ignore_ascii_case("multipart/form-data")
}

/// Finds the file in a form. Its content stream ends with an error if the form is truncated or has a second file.
pub async fn file_in<'a>(content_type: &str, body: &'a mut FileContent) -> Result<FormFile<'a>> {
    let boundary = multer::parse_boundary(content_type).map_err(|_| {
        Error::invalid("Content-Type: a form needs its `boundary`; let the HTTP library set this header")
    })?;
    let unused = Arc::new(AtomicUsize::new(0));
    let counted = body.map({
        let unused = unused.clone();
        move |chunk| match chunk? {
            chunk if unused.fetch_add(chunk.len(), Ordering::Relaxed) <= OTHER_BYTES_MAX => Ok(chunk),
            _ => Err(Error::TooLarge(format!(
                "the form has more than {OTHER_BYTES_MAX} bytes besides its file"
            ))),
        }
    });
    // multer buffers all available input before parsing any of it, and reports the form as incomplete if it reaches the
    // end of the stream that way. Yielding after each chunk prevents both.
    let paused = counted.flat_map(|chunk| {
        stream::iter([chunk]).chain(yield_now().into_stream().filter_map(|()| ready(None)))
    });
    let mut form = Multipart::new(paused, boundary);
    let file = next_file(&mut form).await?.ok_or_else(|| Error::invalid("the form has no file"))?;
    let name = file.file_name().filter(|name| !name.is_empty()).map(str::to_owned);
    let content_type = file.content_type().map(ToString::to_string);
    let next = async |(mut file, mut form, unused): (Field<'a>, Multipart<'a>, Arc<AtomicUsize>)| {
        if let Some(chunk) = file.chunk().await.map_err(refusal)? {
            unused.store(0, Ordering::Relaxed);
            return Ok(Some((chunk, (file, form, unused))));
        }
        drop(file);
        match next_file(&mut form).await? {
            Some(_) => Err(Error::invalid("the form has more than one file; upload each by itself")),
            None => Ok(None),
        }
    };
    Ok(FormFile { name, content_type, content: stream::try_unfold((file, form, unused), next).boxed() })
}

/// Returns the next file field, skipping other fields.
async fn next_file<'a>(form: &mut Multipart<'a>) -> Result<Option<Field<'a>>> {
    while let Some(field) = form.next_field().await.map_err(refusal)? {
        if field.file_name().is_some() || field.name() == Some("file") {
            return Ok(Some(field));
        }
    }
    Ok(None)
}

fn refusal(error: multer::Error) -> Error {
    let own = std::error::Error::source(&error).and_then(|cause| cause.downcast_ref::<Error>());
    own.cloned().unwrap_or_else(|| Error::invalid(format!("the form is malformed: {error}")))
}
