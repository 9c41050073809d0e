//! The Flight service. Flight SQL shares it: a command or ticket is Flight SQL's if it says so.

mod actions;
mod arrays;
mod exchange;
mod files;
mod in_place;
mod tables;
mod upload;

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use arrow_flight::flight_service_server::FlightService;
use arrow_flight::{
    Action, ActionType, Criteria, Empty, FlightData, FlightDescriptor, FlightInfo, HandshakeRequest, HandshakeResponse,
    PollInfo, PutResult, SchemaResult, Ticket,
};
use futures::stream::{self, BoxStream};
use futures::{Stream, StreamExt, TryStreamExt};
use refmap_client::flight::codec::{Outgoing, schema_message};
use refmap_schemas::wire::Target;
use tonic::{Request, Response, Status, Streaming};

pub(crate) use self::in_place::swap_body;
use crate::auth::{Access, presented_token};
use crate::server::{Call, Server};
use crate::streams::{Incoming, Messages};
use crate::{Error, Result, sql};

type Answer<T> = Result<Response<T>, Status>;
type Answers<T> = BoxStream<'static, Result<T, Status>>;

pub(crate) struct Flight(pub Arc<Server>);

impl Flight {
    fn admit<T>(&self, method: &'static str, request: &Request<T>, access: Access) -> Result<Call> {
        self.0.admit(method, authorization(request), access)
    }

    async fn info(&self, method: &'static str, request: Request<FlightDescriptor>) -> Result<FlightInfo> {
        let mut call = self.admit(method, &request, Access::Read)?;
        let descriptor = request.into_inner();
        // The call goes with the work, so a query that is still being planned keeps its place after its client has left.
        self.0
            .blocking(move |server| {
                let info = match sql::command(&descriptor.cmd) {
                    Some(command) => sql::info(server, command),
                    None => target(&descriptor).and_then(|target| match target {
                        Target::Table(table) => tables::info(server, table),
                        Target::Array(array) => arrays::info(server, array),
                        Target::Pipeline(_) => Err(pipelines_need_exchange()),
                        Target::File(_) => Err(files_need_get()),
                    }),
                };
                call.record(&info);
                Ok(info?.with_descriptor(descriptor))
            })
            .await
    }
}

fn authorization<T>(request: &Request<T>) -> Option<&[u8]> {
    request.metadata().get("authorization").map(|header| header.as_bytes())
}

fn target(descriptor: &FlightDescriptor) -> Result<Target> {
    if descriptor.path.is_empty() { Target::parse(&descriptor.cmd) } else { Target::from_path(&descriptor.path) }
        .map_err(Error::invalid)
}

fn files_need_get() -> Error {
    Error::invalid("a file is read with DoGet")
}

fn pipelines_need_exchange() -> Error {
    Error::invalid("a pipeline is run with DoExchange")
}

/// A streamed answer, which holds the call's place until it ends.
fn answer<T: Send + 'static>(
    mut call: Call,
    items: Result<impl Stream<Item = Result<T>> + Send + 'static>,
) -> Answer<Answers<T>> {
    if items.is_err() {
        call.record(&items);
    }
    let next = async |running: Option<(Call, BoxStream<'static, Result<T>>)>| {
        let (mut call, mut items) = running?;
        let item = items.try_next().await;
        if !matches!(item, Ok(Some(_))) {
            call.record(&item);
        }
        let rest = item.is_ok().then_some((call, items));
        Some((item.map_err(Status::from).transpose()?, rest))
    };
    Ok(Response::new(stream::unfold(Some((call, items?.boxed())), next).boxed()))
}

fn all<T: Send>(items: Vec<T>) -> impl Stream<Item = Result<T>> + Send {
    stream::iter(items).map(Ok)
}

/// The schema, and then what each task gives, in order. A few tasks run ahead, and none while the client is behind.
fn messages<F>(schema: &SchemaRef, tasks: impl Stream<Item = F> + Send + 'static, ahead: usize) -> Messages
where
    F: Future<Output = Result<Vec<Outgoing>>> + Send + 'static,
{
    all(vec![schema_message(schema)]).chain(tasks.buffered(ahead).map_ok(all).try_flatten()).boxed()
}

#[tonic::async_trait]
impl FlightService for Flight {
    type HandshakeStream = Answers<HandshakeResponse>;
    type ListFlightsStream = Answers<FlightInfo>;
    type DoGetStream = Answers<FlightData>;
    type DoPutStream = Answers<PutResult>;
    type DoExchangeStream = Answers<FlightData>;
    type DoActionStream = Answers<arrow_flight::Result>;
    type ListActionsStream = Answers<ActionType>;

    /// Drivers log in with a password, and expect a bearer token in the response's header.
    async fn handshake(&self, request: Request<Streaming<HandshakeRequest>>) -> Answer<Self::HandshakeStream> {
        let call = self.admit("Handshake", &request, Access::Read)?;
        let token = authorization(&request)
            .and_then(presented_token)
            .filter(|token| !token.is_empty())
            .unwrap_or(b"none".into());
        let header =
            [b"Bearer ", &token[..]].concat().try_into().map_err(|_| Error::invalid("a token is printable ASCII"))?;
        let mut response =
            answer(call, Ok(all(vec![HandshakeResponse { protocol_version: 0, payload: token.into() }])))?;
        response.metadata_mut().insert("authorization", header);
        Ok(response)
    }

    async fn list_flights(&self, request: Request<Criteria>) -> Answer<Self::ListFlightsStream> {
        let call = self.admit("ListFlights", &request, Access::Read)?;
        answer(call, self.0.blocking(tables::list).await.map(all))
    }

    async fn get_flight_info(&self, request: Request<FlightDescriptor>) -> Answer<FlightInfo> {
        Ok(Response::new(self.info("GetFlightInfo", request).await?))
    }

    async fn poll_flight_info(&self, request: Request<FlightDescriptor>) -> Answer<PollInfo> {
        Ok(Response::new(PollInfo::new().with_info(self.info("PollFlightInfo", request).await?)))
    }

    async fn get_schema(&self, request: Request<FlightDescriptor>) -> Answer<SchemaResult> {
        Ok(Response::new(SchemaResult { schema: self.info("GetSchema", request).await?.schema }))
    }

    async fn do_get(&self, request: Request<Ticket>) -> Answer<Self::DoGetStream> {
        let call = self.admit("DoGet", &request, Access::Read)?;
        let ticket = request.into_inner().ticket;
        let messages = match (sql::command(&ticket), Target::parse(&ticket)) {
            (Some(command), _) => sql::read(&self.0, command).await,
            (_, Ok(Target::Table(table))) => tables::read(&self.0, table).await,
            (_, Ok(Target::Array(array))) => arrays::read(&self.0, array).await,
            (_, Ok(Target::Pipeline(_))) => Err(pipelines_need_exchange()),
            (_, Ok(Target::File(file))) => files::read(&self.0, file).await,
            (_, Err(problem)) => Err(Error::invalid(problem)),
        };
        Ok(in_place::respond(answer(call, messages)?.into_inner()))
    }

    async fn do_put(&self, request: Request<Streaming<FlightData>>) -> Answer<Self::DoPutStream> {
        let call = self.admit("DoPut", &request, Access::Read)?;
        let may_write = self.0.auth.check(authorization(&request), Access::Write);
        let put = async {
            let (descriptor, incoming) = Incoming::open(request.into_inner()).await?;
            if let Some(command) = sql::command(&descriptor.cmd) {
                return sql::bind(&self.0, command, incoming).await;
            }
            may_write?;
            match target(&descriptor)? {
                Target::Table(table) => upload::load(&self.0, table, incoming).await,
                Target::Array(array) => arrays::write(&self.0, array, incoming).await,
                Target::File(_) => Err(files_need_get()),
                Target::Pipeline(_) => Err(pipelines_need_exchange()),
            }
        };
        answer(call, put.await.map(|metadata| all(vec![PutResult { app_metadata: metadata.into() }])))
    }

    async fn do_exchange(&self, request: Request<Streaming<FlightData>>) -> Answer<Self::DoExchangeStream> {
        let call = self.admit("DoExchange", &request, Access::Read)?;
        let exchange = async {
            let (descriptor, incoming) = Incoming::open(request.into_inner()).await?;
            exchange::open(&self.0, target(&descriptor)?, incoming).await
        };
        Ok(in_place::respond(answer(call, exchange.await)?.into_inner()))
    }

    async fn do_action(&self, request: Request<Action>) -> Answer<Self::DoActionStream> {
        let call = self.admit("DoAction", &request, actions::access(&request.get_ref().r#type))?;
        let results = self.0.blocking(|server| actions::run(server, request.into_inner())).await;
        answer(call, results.map(|body| all(body.into_iter().map(arrow_flight::Result::new).collect())))
    }

    async fn list_actions(&self, request: Request<Empty>) -> Answer<Self::ListActionsStream> {
        answer(self.admit("ListActions", &request, Access::Read)?, Ok(all(actions::list())))
    }
}
