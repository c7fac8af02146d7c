from pydantic import BaseModel


class Source(BaseModel):
    edges: str = ""
