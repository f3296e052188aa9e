"""The part of the Cloud Tasks gRPC API that site-sync calls."""

import asyncio
import re
import time
from typing import Any
from uuid import uuid4

import grpc
from google.cloud import tasks_v2
from google.protobuf.empty_pb2 import Empty
from grpc import StatusCode

from site_sync_local.queue import LocalQueue

Context = grpc.aio.ServicerContext[Any, Any]


class TasksApi:
    def __init__(self, queue: LocalQueue) -> None:
        self.queue, self.faults = queue, queue.faults
        self.call_times: list[float] = []
        unary = grpc.unary_unary_rpc_method_handler
        task = tasks_v2.Task.serialize
        methods: dict[str, Any] = {
            "CreateTask": unary(self._create, tasks_v2.CreateTaskRequest.deserialize, task),
            "GetTask": unary(self._get, tasks_v2.GetTaskRequest.deserialize, task),
            "DeleteTask": unary(
                self._delete, tasks_v2.DeleteTaskRequest.deserialize, Empty.SerializeToString
            ),
        }
        service = grpc.method_handlers_generic_handler("google.cloud.tasks.v2.CloudTasks", methods)
        self.server = grpc.aio.server(handlers=[service], options=[("grpc.so_reuseport", 0)])
        self.address = f"127.0.0.1:{self.server.add_insecure_port('127.0.0.1:0')}"

    async def _create(self, request: tasks_v2.CreateTaskRequest, rpc: Context) -> tasks_v2.Task:
        await self._admit(rpc, "cloudtasks.tasks.create", "iam.serviceAccounts.actAs")
        task, parent = request.task, request.parent
        fields = tasks_v2.Task.pb(task)
        fields.name = fields.name or f"{parent}/tasks/{uuid4().hex}"
        if parent != self.queue.wiring.setting("queue"):
            await rpc.abort(StatusCode.NOT_FOUND, "Queue does not exist.")
        if not re.fullmatch(re.escape(parent) + r"/tasks/[A-Za-z0-9_-]{1,500}", fields.name):
            await rpc.abort(StatusCode.INVALID_ARGUMENT, "The task's name is not valid.")
        if len(fields.http_request.url) > 2083:
            await rpc.abort(StatusCode.INVALID_ARGUMENT, "The task's URL is too long.")
        if self.faults.strikes(self.faults.create_errors):
            await rpc.abort(StatusCode.UNAVAILABLE, "The service is unavailable.")
        if not self.queue.add(task):
            await rpc.abort(StatusCode.ALREADY_EXISTS, "The task's name is taken.")
        if self.faults.strikes(self.faults.lost_replies):
            await rpc.abort(StatusCode.DEADLINE_EXCEEDED, "The reply was lost.")
        return task

    async def _get(self, request: tasks_v2.GetTaskRequest, rpc: Context) -> tasks_v2.Task:
        await self._admit(rpc, "cloudtasks.tasks.get")
        if request.name not in self.queue.tasks:
            await rpc.abort(StatusCode.NOT_FOUND, "The task does not exist.")
        return self.queue.tasks[request.name]

    async def _delete(self, request: tasks_v2.DeleteTaskRequest, rpc: Context) -> Empty:
        await self._admit(rpc, "cloudtasks.tasks.delete")
        self.queue.remove(request.name)
        return Empty()

    async def _admit(self, rpc: Context, *permissions: str) -> None:
        self.call_times.append(time.monotonic())
        await asyncio.sleep(self.faults.call_seconds)
        for lacking in filter(self.faults.denied.__contains__, permissions):
            await rpc.abort(StatusCode.PERMISSION_DENIED, f'The caller lacks "{lacking}".')
