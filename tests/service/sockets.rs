//! The middleware under gRPC on HTTP/2, and behind a proxy on a Unix socket.

use http::uri::PathAndQuery;
use nextfree::middleware::{KeyBy, RateLimitLayer};
use nextfree_support::*;
use tonic::codec::{Codec, DecodeBuf, Decoder, EncodeBuf, Encoder};
use tonic::{Code, Status};

use crate::middleware::{peer, serve, table};

/// For messages with nothing in them.
struct Empty;

impl Codec for Empty {
    type Encode = ();
    type Decode = ();
    type Encoder = Self;
    type Decoder = Self;

    fn encoder(&mut self) -> Self {
        Self
    }

    fn decoder(&mut self) -> Self {
        Self
    }
}

impl Encoder for Empty {
    type Item = ();
    type Error = Status;

    fn encode(&mut self, (): (), _: &mut EncodeBuf<'_>) -> Result<(), Status> {
        Ok(())
    }
}

impl Decoder for Empty {
    type Item = ();
    type Error = Status;

    fn decode(&mut self, _: &mut DecodeBuf<'_>) -> Result<Option<()>, Status> {
        Ok(Some(()))
    }
}

#[test]
fn a_tonic_client_is_refused_with_resource_exhausted() {
    let (server, runtime) =
        serve(RateLimitLayer::new(table(bucket(1, 2)).0, KeyBy::address(peer())).grpc());
    let codes = runtime.block_on(async {
        let endpoint = tonic::transport::Endpoint::new(format!("http://{server}")).unwrap();
        let channel = endpoint.connect().await.unwrap();
        let call = async || {
            let mut client = tonic::client::Grpc::new(channel.clone());
            client.ready().await.unwrap();
            let path = PathAndQuery::from_static("/test.Service/Call");
            client.unary(tonic::Request::new(()), path, Empty).await.unwrap_err()
        };
        futures::future::join_all((0..10).map(|_| call())).await
    });
    // The two that pass reach a server that has no such method.
    let refused = Vec::from_iter(codes.iter().filter(|it| it.code() == Code::ResourceExhausted));
    assert_eq!(refused.len(), 8, "{codes:?}");
    assert!(refused[0].message().contains("retry after"), "{codes:?}");
}

#[cfg(unix)]
#[tokio::test]
async fn a_proxy_on_a_unix_socket_is_believed() {
    use nextfree::middleware::ClientAddress;
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    use tokio::net::{UnixListener, UnixStream};

    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("socket");
    let key = KeyBy::address(ClientAddress::behind_unix_socket());
    let app = axum::Router::new()
        .fallback(async || "")
        .layer(RateLimitLayer::new(table(bucket(1, 1)).0, key));
    tokio::spawn(axum::serve(UnixListener::bind(&path).unwrap(), app).into_future());
    for (forwarded, status) in
        [("192.0.2.1", "200"), ("192.0.2.2", "200"), ("192.0.2.9, 192.0.2.1", "429"), ("", "500")]
    {
        let (mut stream, mut reply) = (UnixStream::connect(&path).await.unwrap(), String::new());
        let request =
            format!("GET / HTTP/1.1\r\nconnection: close\r\nx-forwarded-for: {forwarded}\r\n\r\n");
        stream.write_all(request.as_bytes()).await.unwrap();
        stream.read_to_string(&mut reply).await.unwrap();
        assert_eq!(&reply[9..12], status, "{reply}");
        assert_eq!(reply.contains("X-Forwarded-For"), status == "500");
    }
}
