//! The gRPC client that each call is made through, with its token.

use arrow_flight::flight_service_client::FlightServiceClient;
use tonic::metadata::AsciiMetadataValue;
use tonic::service::Interceptor;
use tonic::service::interceptor::InterceptedService;
use tonic::transport::Channel;
use tonic::{Request, Status};

#[derive(Clone)]
pub(super) struct Bearer(pub Option<AsciiMetadataValue>);

impl Interceptor for Bearer {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        self.0.iter().for_each(|header| _ = request.metadata_mut().insert("authorization", header.clone()));
        Ok(request)
    }
}

pub(super) type Service = FlightServiceClient<InterceptedService<Channel, Bearer>>;

/// Nothing reads the connection between calls. This lets it find that the server has closed it, so that a new
/// stream opens another: one turn of the runtime polls the socket, and the next runs what that woke.
pub(super) async fn caught_up(service: Service) -> Service {
    tokio::task::yield_now().await;
    tokio::task::yield_now().await;
    service
}
