-- Outlay in Neovim: one session at a time, followed through the daemon's events.

local Connection = require("outlay.connection")
local Questions = require("outlay.questions")
local Transcript = require("outlay.transcript")
local text = require("outlay.text")

local M = {}

local RELOAD_DELAY_MS = 100

local options = { executable = "outlay", access = "ask", session = {}, prompt = {} }
local connection
local session -- { id, seq, status, transcript }
local waiting -- Prompts typed while the first one's session is being made.

local function send(command, done)
  connection:send(command, done)
end

local questions = Questions.new(send)

--- JSON cannot carry a variable that is not UTF-8, and one such would spoil the whole line.
local function environment()
  local variables = vim.empty_dict()
  for name, value in pairs(vim.fn.environ()) do
    if pcall(vim.fn.json_encode, { name, value }) then
      variables[name] = value
    end
  end
  return variables
end

local function redraw()
  vim.cmd("redrawstatus!")
end

local function take_status(status)
  session.status = status
  questions:update(status)
  redraw()
end

local function attach()
  local attaching = session
  send({ type = "attach", session = session.id, after = session.seq }, function(attached)
    if session ~= attaching then
      return
    elseif attached then
      take_status(attached.status)
    else
      M.new()
    end
  end)
end

local function follow(id)
  M.new()
  session = { id = id, seq = 0, transcript = Transcript.new() }
  session.transcript:show()
  attach()
end

local reload_due = false

--- A buffer with unsaved changes is left alone, as Neovim would break in to ask about it.
local function reload_soon()
  if reload_due then
    return
  end
  reload_due = true
  vim.defer_fn(function()
    reload_due = false
    for _, buffer in ipairs(vim.fn.getbufinfo({ bufloaded = 1 })) do
      if buffer.changed == 0 then
        vim.cmd("silent! checktime " .. buffer.bufnr)
      end
    end
  end, RELOAD_DELAY_MS)
end

local hooks = { lost = redraw }

function hooks.connected()
  send({ type = "provide_keys", environment = environment() })
  if session then
    attach()
  end
end

function hooks.event(id, seq, event)
  if not session or id ~= session.id or (seq and seq ~= session.seq + 1) then
    return
  end
  session.seq = seq or session.seq
  session.transcript:hear(event)
  if event.type == "status" then
    take_status(event.status)
  elseif event.type == "pause_closed" or event.type == "approval_closed" then
    questions:close(event.pause or event.approval)
  elseif event.type == "tool_ended" then
    reload_soon()
  end
end

connection = Connection.new(options.executable, hooks)

--- `session` holds fields of `start_run` for a session's first prompt, and `prompt` for every one.
function M.setup(given)
  options = vim.tbl_extend("force", options, given or {})
  connection.executable = options.executable
end

function M.run(prompt)
  if waiting then
    return table.insert(waiting, prompt)
  end
  local command = vim.tbl_extend("force", options.prompt, {
    type = "start_run",
    prompt = prompt,
    access = options.access,
    environment = environment(),
  })
  if session then
    command.session = session.id
    M.show()
    return send(command)
  end
  command.directory = vim.fn.getcwd()
  waiting = {}
  send(vim.tbl_extend("keep", command, options.session), function(status)
    local prompts = waiting
    waiting = nil
    if status then
      follow(status.session)
    end
    vim.tbl_map(M.run, prompts)
  end)
end

function M.open(id)
  if id and id ~= "" then
    return follow(id)
  end
  send({ type = "list_sessions", directory = vim.fn.getcwd(), limit = 1 }, function(listed)
    if listed and listed.sessions[1] then
      follow(listed.sessions[1].session)
    elseif listed then
      text.notify("this directory has no session yet")
    end
  end)
end

--- Leave the session. Its work goes on.
function M.new()
  if session then
    if session.status and connection.ready then
      send({ type = "detach", session = session.id })
    end
    session.transcript:close()
    session = nil
    questions:forget()
    redraw()
  end
end

local function in_session(action)
  return function()
    if session then
      action()
    else
      text.notify("no session yet: start one with :Outlay PROMPT")
    end
  end
end

M.show = in_session(function()
  if session.transcript:exists() then
    session.transcript:show()
  else
    follow(session.id)
  end
end)

M.stop = in_session(function()
  send({ type = "stop", session = session.id })
end)

M.answer = in_session(function()
  questions:again()
end)

--- The session's latest status, as the protocol has it, or nil.
function M.status()
  return session and session.status
end

--- For the status line. Empty while there is no session.
function M.meter()
  if not M.status() then
    return ""
  end
  return "Outlay " .. (connection.ready and text.meter(session.status) or "offline")
end

return M
